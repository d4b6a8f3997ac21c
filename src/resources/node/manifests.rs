//! `member.manifests`, by which a control plane tells `talos_kubernetes` which objects its edits have changed.
//!
//! Only a node has its whole config, and only `talos_kubernetes` runs once, after all of them.

use std::collections::BTreeSet;

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::model::NodeModel;
use crate::lifecycle::spec::NodeSpec;
use crate::resources::machine::MachineModel;
use crate::resources::support::{Choices, Context, Input, change, text};
use crate::talos::config::{Objects, Role};

impl NodeModel {
    /// Notes in a planned control plane what its edit does to the manifests.
    pub(super) fn plan_manifests(&mut self, context: &Context, prior: &Self, model: &Self) {
        let (change, is_worker) = (&self.common.outputs.change, self.role == text(Role::Worker));
        let Some(member) = self.member.as_mut_option().filter(|_| !is_worker && *change != prior.common.outputs.change)
        else {
            return;
        };
        let read = |model: &Self| {
            let mut model = model.clone();
            model.stand_in();
            model.make_choices(&mut Choices::default());
            model.parse(&mut Input::state(&mut Diagnostics::default()), context)
        };
        let Some((was, is)) = read(prior).zip(read(model)).filter(|_| change.is_value()) else {
            return member.manifests = Value::Unknown;
        };
        let mut noted = member.manifests.clone().unwrap_or_default();
        let changed = changed_objects(&prior.common.outputs.memo.recall(&was), &is);
        noted.extend(changed.iter().map(|objects| (objects.to_string(), text(change::number(change)))));
        member.manifests = Some(noted).filter(|noted| !noted.is_empty()).into();
    }

    /// Takes that note over from its plan, once the edit is made.
    pub(super) fn keep_manifests(&mut self, planned: &Self) {
        if let Some((member, planned)) = self.member.as_mut_option().zip(planned.member.as_ref_option()) {
            member.manifests = planned.manifests.clone();
        }
    }
}

/// CoreDNS and Flannel change with Talos, which a stopped node gets only at its start.
fn changed_objects(was: &NodeSpec, is: &NodeSpec) -> BTreeSet<Objects> {
    let configs = was.render().ok().zip(is.render().ok());
    let mut changed = configs.map(|((was, _), (is, _))| was.config().changed_objects(is.config())).unwrap_or_default();
    changed.extend((is.vm.started && was.image.build.version != is.image.build.version).then_some(Objects::Own));
    changed
}
