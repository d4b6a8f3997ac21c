//! Creating, refreshing, updating and deleting a node.

use std::collections::BTreeSet;

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::model::NodeModel;
use super::plan;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::node::{self, Deletion};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, NodeSpec, VmRef};
use crate::lifecycle::vm::Receipt;
use crate::resources::support::{Context, Input, maybe_text, on_host, outcome, text, texts, timeouts};

/// A node that a state holds.
struct Held {
    cluster: ClusterSpec,
    node: NodeSpec,
    vm: VmRef,
    address: Option<std::net::IpAddr>,
}

fn held(diags: &mut Diagnostics, context: &Context, state: &NodeModel) -> Option<Held> {
    let mut input = Input::state(diags);
    let (cluster, node) = state.parse(&mut input, context)?;
    let address = state.address.as_deref_option().and_then(|address| address.parse().ok());
    Some(Held { vm: state.vm_ref(&mut input, &node)?, cluster, node, address })
}

pub async fn choose(dc: &Datacenter, model: &NodeModel, occupied: BTreeSet<String>) -> Result<NodeModel, Error> {
    let chosen = on_host::choose(dc, &model.hardware.host, model, |model, choices| {
        choices.occupied = occupied.clone();
        model.choose(choices);
    });
    chosen.await
}

/// A failure after a VM may have been made returns a state too, which the CLI keeps as tainted.
pub async fn create(diags: &mut Diagnostics, context: &Context, mut model: NodeModel) -> Option<NodeModel> {
    context.claims.begin_apply();
    model.fill(None, context.factory());
    let dc = context.datacenter(diags)?;
    let name = model.hostname.clone().unwrap_or_default();
    let op = Operation::new(&name, timeouts::parse(&mut Input::configuration(diags), &model.timeouts)?.create);
    let action = format!("create node {name}");
    let mut model =
        outcome::conclude(diags, &action, op.run(&context.stop, choose(dc, &model, BTreeSet::new())).await)?;
    let (cluster, node) = model.parse(&mut Input::configuration(diags), context)?;

    let receipt = Receipt::default();
    let result = op.run(&context.stop, node::create(dc, &op, &cluster, &node, &receipt)).await;
    let address = outcome::conclude(diags, &action, result);
    let (id, token) = receipt.into_vm()?;
    (model.hardware.vm_id, model.creation_id) = (i64::from(id).into(), text(token.0));
    (model.address, model.change) = (maybe_text(address.or(node.static_address())), plan::creation(&node));
    model.publish(Some(&node));
    Some(model)
}

/// Null for a node whose VM is proven gone.
pub async fn refresh(diags: &mut Diagnostics, context: &Context, mut state: NodeModel) -> Option<Value<NodeModel>> {
    // The plan says so if they are not coming from anywhere else.
    if !state.cluster.as_ref_option().is_some_and(|handle| handle.has_secrets(context)) {
        return Some(state.into());
    }
    let Held { cluster, node, vm, address } = held(diags, context, &state)?;
    let Some(dc) = context.datacenter_if_known(diags) else { return Some(state.into()) };
    match context.stop.run_until_cancelled(node::refresh(dc, &cluster, &node, &vm, address)).await {
        Some(Ok(None)) => return Some(Value::Null),
        Some(Ok(Some(now))) => {
            outcome::report(diags, now.warnings);
            state.hardware.record(&node.vm, &now.vm);
            if let Some(build) = now.build {
                (state.talos_version, state.schematic_id) = (text(build.version), text(build.schematic));
            }
            (state.address, state.drift) = (maybe_text(now.address), texts(now.drift));
            state.publish(Some(&node));
        }
        Some(Err(error)) => outcome::report_unrefreshed(diags, &format!("Node {}", node.hostname), &error),
        None => {}
    }
    Some(state.into())
}

pub async fn update(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    planned: NodeModel,
    mut model: NodeModel,
) -> Option<NodeModel> {
    if planned.change == prior.change {
        return Some(planned);
    }
    model.fill(Some(prior), context.factory());
    let Held { cluster: known_cluster, node: known, vm, address } = held(diags, context, prior)?;
    let dc = context.datacenter(diags)?;
    let op =
        Operation::new(&known.hostname, timeouts::parse(&mut Input::configuration(diags), &model.timeouts)?.update);
    let action = format!("update node {}", known.hostname);
    let choices = async { choose(dc, &model, dc.slots_of_others(&vm, &model.hardware.data_disk_names()).await?).await };
    let mut model = outcome::conclude(diags, &action, op.run(&context.stop, choices).await)?;
    let (cluster, wanted) = model.parse(&mut Input::configuration(diags), context)?;

    let update = node::Update {
        known: (&known_cluster, &known),
        cluster: &cluster,
        wanted: &wanted,
        vm: &vm,
        address,
        is_adoption: false,
    };
    outcome::conclude(diags, &action, op.run(&context.stop, update.run(dc, &op)).await)?;
    // A lease from DHCP that has changed shows at the next refresh.
    model.address = planned.address;
    (model.change, model.creation_id) = (planned.change, planned.creation_id);
    model.publish(Some(&wanted));
    Some(model)
}

pub async fn delete(diags: &mut Diagnostics, context: &Context, prior: &NodeModel, why: Deletion) -> Option<()> {
    let Held { cluster, node, vm, .. } = held(diags, context, prior)?;
    let dc = context.datacenter(diags)?;
    let op = Operation::new(&node.hostname, timeouts::parse(&mut Input::state(diags), &prior.timeouts)?.delete);
    let result = op.run(&context.stop, node::delete(dc, &op, &cluster, &node, &vm, why)).await;
    let findings = outcome::conclude(diags, &format!("delete node {}", node.hostname), result)?;
    outcome::report(diags, findings);
    Some(())
}
