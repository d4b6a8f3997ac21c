//! Setting `cluster` on a node that had none.
//!
//! Only now are there secrets with which to ask the node who it is. A plan has to come out the same when it is made
//! again, so it leaves what the node says to the apply, and tells of it in warnings.

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::model::NodeModel;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::node::{self, Candidate};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, NodeSpec, VmRef};
use crate::plugin::Report;
use crate::resources::machine::{Described, MachineModel, Outputs, apply, claim, held, plan};
use crate::resources::support::{
    Choices, Context, Fate, Input, Text, change, field, maybe_text, outcome, texts, timeouts,
};

/// Asks the node who it is, and fills the configuration in with that.
async fn examine(
    diags: &mut Diagnostics,
    (context, dc): (&Context, &Datacenter),
    (prior, vm): (&NodeModel, &VmRef),
    config: &NodeModel,
) -> Option<Result<(Candidate, NodeModel), Error>> {
    // Which installer fits is known only once the node has named its platform.
    let mut trial = NodeModel { installer_image: Value::Null, ..config.clone() }.filled(Some(prior), context.factory());
    trial.stand_in();
    trial.make_choices(&mut Choices::default());
    let node = trial.parse(&mut Input::configuration(diags), context)?;

    Some(node::examine(dc, &node, vm, prior.common.outputs.last_address()).await.map(|found| {
        let mut prior = prior.clone();
        prior.take_in(&found, config, &node.image.build.schematic.to_string());
        (found, config.clone().filled(Some(&prior), context.factory()))
    }))
}

/// Refuses the edits that adoption would leave undone, and that no later refresh would find.
fn check_edits(diags: &mut Diagnostics, was: &Blueprint, is: &NodeSpec) {
    if was.has_own_seed && was.talos().is_some() && was.interfaces != is.interfaces {
        let detail =
            "Adoption restarts nothing, so edit `network` in an apply before or after the one that sets `cluster`.";
        diags.reject("network", "The network cannot change during adoption", detail);
    }
    for name in was.vm.dropped_disks(&is.vm) {
        let detail =
            format!("Adoption destroys nothing, so remove {name} in an apply after the one that sets `cluster`.");
        diags.reject("data_disks", "A data disk cannot go during adoption", detail);
    }
}

pub async fn plan(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    config: NodeModel,
) -> Option<NodeModel> {
    let (Described { guest: was, .. }, vm) = held(diags, context, prior)?;
    let mut model = config.clone().filled(Some(prior), context.factory());
    let dc = context.datacenter_if_known(diags).filter(|_| config.has_secrets(context));
    let examined = match dc {
        Some(dc) => examine(diags, (context, dc), (prior, &vm), &config).await,
        None => None,
    };
    match examined {
        Some(Ok((found, whole))) => {
            let judged = plan::dry_run(diags, context, dc, &whole, (Some(&was.vm), false)).await;
            if let Some(node) =
                judged.as_ref().and_then(|judged| judged.node.as_ref()).filter(|_| diags.errors.is_empty())
            {
                check_edits(diags, &was, node);
                outcome::report(diags, found.judge(node, &was.vm));
            }
            claim(diags, context, &whole, judged.as_ref(), Fate::Kept);
        }
        Some(Err(error)) => outcome::report_unchecked(diags, error),
        None => {}
    }
    model.leave_choices();
    let stated = |given: &Text| given.clone().or(Value::Unknown);
    (model.hostname, model.schematic_id) = (stated(&config.hostname), stated(&config.schematic_id));
    model.installer_image = stated(&config.installer_image);
    let name = field(&config.cluster, |handle| &handle.settings.name);
    let change =
        name.and_then(|name| change::next(&prior.common.outputs.change, &[format!("adopt into cluster {name}")]));
    model.publish(
        Outputs { address: Value::Unknown, change, drift: texts([""; 0]), ..prior.common.outputs.clone() },
        None,
    );
    Some(model)
}

pub async fn apply(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    planned: NodeModel,
    config: NodeModel,
) -> Option<NodeModel> {
    let ((Described { guest: was, .. }, vm), dc) = (held(diags, context, prior)?, context.datacenter(diags)?);
    let op = Operation::new(
        &was.vm.hardware.name,
        timeouts::parse(&mut Input::configuration(diags), &config.common.timeouts)?.update,
    );
    let action = format!("adopt {}", was.vm.hardware.name);
    let examined = examine(diags, (context, dc), (prior, &vm), &config).await?;
    let prepare = async {
        let (found, model) = examined?;
        Ok((found, apply::choose_again(context, dc, &model, &vm, &was.vm).await?))
    };
    let (found, mut model) = context.perform(diags, &op, &action, prepare).await?;
    let node = model.parse(&mut Input::configuration(diags), context)?;
    context.perform(diags, &op, &action, found.adopt(dc, &op, (&was.vm, &node), &vm)).await?;
    model.publish(Outputs { address: maybe_text(found.address), ..planned.common.outputs }, Some(&node.into()));
    Some(model)
}
