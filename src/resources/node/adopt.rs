//! Setting `cluster` on a node that had none.
//!
//! Only now are there secrets with which to ask the node who it is. A plan has to come out the same when it is made
//! again, so it leaves what the node says to the apply, and tells of it in warnings.

use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::model::NodeModel;
use super::plan;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::node::{self, Candidate};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, NodeSpec, VmRef};
use crate::plugin::Report;
use crate::resources::machine::held;
use crate::resources::support::{Choices, Context, Fate, Input, Text, change, field, maybe_text, outcome, timeouts};

/// The configuration filled in, as far as that goes before the node has been asked.
fn outline(context: &Context, prior: &NodeModel, mut config: NodeModel) -> NodeModel {
    config.fill(Some(prior), context.factory());
    config
}

/// Asks the node who it is, and fills the configuration in with that.
async fn examine(
    diags: &mut Diagnostics,
    (context, dc): (&Context, &Datacenter),
    (prior, vm): (&NodeModel, &VmRef),
    config: &NodeModel,
) -> Option<Result<(Candidate, NodeModel), Error>> {
    // Which installer fits is known only once the node has named its platform.
    let mut trial = outline(context, prior, NodeModel { installer_image: Value::Null, ..config.clone() });
    trial.choose(&mut Choices::default());
    let (cluster, node) = trial.parse(&mut Input::configuration(diags), context)?;
    let hint = prior.address.as_deref_option().and_then(|address| address.parse().ok());
    Some(node::examine(dc, &cluster, &node, vm, hint).await.map(|found| {
        let mut prior = prior.clone();
        prior.take_in(&found, config, &node.image.build.schematic.to_string());
        (found, outline(context, &prior, config.clone()))
    }))
}

/// Refuses the edits that adoption would leave undone, and that no later refresh would find.
fn check_edits(diags: &mut Diagnostics, was: &Blueprint, is: &NodeSpec) {
    if was.has_own_seed && was.talos().is_some() && was.interfaces != is.interfaces {
        let detail =
            "Adoption restarts nothing, so edit `network` in an apply before or after the one that sets `cluster`.";
        diags.reject(AttributePath::new("network"), "The network cannot change during adoption", detail);
    }
    for name in was.vm.dropped_disks(&is.vm) {
        let detail =
            format!("Adoption destroys nothing, so remove {name} in an apply after the one that sets `cluster`.");
        diags.reject(AttributePath::new("data_disks"), "A data disk cannot go during adoption", detail);
    }
}

pub async fn plan(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    config: NodeModel,
) -> Option<NodeModel> {
    let (was, vm) = held(diags, prior)?;
    let mut model = outline(context, prior, config.clone());
    let has_secrets = config.cluster.as_ref_option().is_some_and(|handle| handle.has_secrets(context));
    let dc = context.datacenter_if_known(diags).filter(|_| has_secrets);
    let examined = match dc {
        Some(dc) => examine(diags, (context, dc), (prior, &vm), &config).await,
        None => None,
    };
    match examined {
        Some(Ok((found, whole))) => {
            let judged = plan::dry_run(diags, context, dc, &whole, Some(&was.vm)).await;
            if let Some((cluster, node)) = judged.as_ref().filter(|_| diags.errors.is_empty()) {
                check_edits(diags, &was, node);
                outcome::report(diags, found.judge(cluster, node, &was.vm));
            }
            plan::claim(diags, context, &whole, judged.as_ref().map(|(_, node)| node), Fate::Kept);
        }
        Some(Err(error)) => outcome::report_unchecked(diags, error),
        None => {}
    }
    model.defer_choices();
    let stated = |given: &Text| given.clone().or(Value::Unknown);
    (model.hostname, model.schematic_id) = (stated(&config.hostname), stated(&config.schematic_id));
    (model.installer_image, model.address) = (stated(&config.installer_image), Value::Unknown);
    let name = field(&config.cluster, |handle| &handle.settings.name);
    model.change = name.and_then(|name| change::next(&prior.change, &[format!("adopt into cluster {name}")]));
    model.creation_id = prior.creation_id.clone();
    model.publish(None);
    Some(model)
}

pub async fn apply(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    planned: NodeModel,
    config: NodeModel,
) -> Option<NodeModel> {
    let ((was, vm), dc) = (held(diags, prior)?, context.datacenter(diags)?);
    let op = Operation::new(
        &was.vm.hardware.name,
        timeouts::parse(&mut Input::configuration(diags), &config.timeouts)?.update,
    );
    let action = format!("adopt {}", was.vm.hardware.name);
    let examined = examine(diags, (context, dc), (prior, &vm), &config).await?;
    let prepare = async {
        let (found, model) = examined?;
        let occupied = dc.slots_of_others(&vm, &model.hardware.data_disk_names()).await?;
        Ok((found, super::apply::choose(dc, &model, occupied).await?))
    };
    let (found, mut model) = context.perform(diags, &op, &action, prepare).await?;
    let (cluster, node) = model.parse(&mut Input::configuration(diags), context)?;
    context.perform(diags, &op, &action, found.adopt(dc, &op, &cluster, (&was.vm, &node), &vm)).await?;
    (model.address, model.change, model.creation_id) = (maybe_text(found.address), planned.change, planned.creation_id);
    model.publish(Some(&node));
    Some(model)
}
