//! Which objects an update of `talos_kubernetes` applies.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tf_provider::value::Value;

use super::model::KubernetesModel;
use crate::lifecycle::decide::route;
use crate::lifecycle::spec::Member;
use crate::resources::shared::member::MemberModel;
use crate::resources::support::{Text, change, field};
use crate::talos::config::{Objects, Role};

/// What there is to apply.
#[derive(Default)]
pub struct Edited {
    pub objects: BTreeSet<Objects>,
    /// The hostnames of the control planes that have them.
    sources: BTreeSet<String>,
}

impl KubernetesModel {
    pub fn syncs_manifests(&self) -> bool {
        self.sync_manifests != false.into()
    }

    /// What the control planes have noted since `prior`; `None` while that is not known.
    pub fn edited_since(&self, prior: &Self) -> Option<Edited> {
        let (now, before, mut edited) = (self.control_planes()?, prior.control_planes()?, Edited::default());
        let earlier = |node: &MemberModel| before.iter().find(|old| old.creation_id == node.creation_id);
        for node in now.iter().filter(|_| self.syncs_manifests()) {
            let known = earlier(node).and_then(|old| old.manifests.as_ref_option());
            let noted = (!node.manifests.is_unknown()).then(|| node.manifests.iter().flatten())?;
            for (objects, _) in
                noted.filter(|(objects, number)| known.and_then(|known| known.get(*objects)) != Some(number))
            {
                edited.objects.insert(Objects::from(&**objects));
                edited.sources.extend(node.hostname.as_deref_option().map(str::to_owned));
            }
        }
        // A control plane that is new has no edit to note.
        let config = |model: &Self| {
            let patches = [
                field(&model.cluster, |it| &it.settings.patches),
                field(&model.cluster, |it| &it.settings.control_plane_patches),
            ];
            (patches, field(&model.cluster, |it| &it.settings.talos_version))
        };
        if now.iter().all(|node| earlier(node).is_none()) {
            let (patches, version) = config(self);
            let is_known = version.is_value()
                && patches.iter().all(|list| !list.is_unknown() && list.iter().flatten().all(|it| !it.is_unknown()));
            is_known.then_some(())?;
            edited.objects.extend((self.syncs_manifests() && config(self) != config(prior)).then_some(Objects::All));
        }
        edited.objects.extend((self.syncs_manifests() && !prior.syncs_manifests()).then_some(Objects::All));
        (!self.sync_manifests.is_unknown()).then_some(edited)
    }

    /// Whether an add-on may have been switched off, or has yet to be deleted; `None` while that is not known.
    pub fn prunes_since(&self, prior: &Self) -> Option<bool> {
        let edited = self
            .prune_manifests
            .or(false.into())
            .as_option()?
            .then(|| Self { sync_manifests: Value::Null, ..self.clone() }.edited_since(prior));
        let is_own = |edited: Edited| {
            edited.objects.contains(&Objects::Own)
                || (prior.syncs_manifests() && edited.objects.contains(&Objects::All))
        };
        edited.map_or(Some(false), |edited| Some(is_own(edited?) || prior.prune_manifests != true.into()))
    }

    /// The `change` that follows that of `prior`, with these steps `first`.
    pub fn next_change(&self, prior: &Self, first: Vec<String>) -> Text {
        let [from, to] = [prior, self].map(|model| field(&model.cluster, |handle| &handle.settings.kubernetes_version));
        let (Some(Edited { mut objects, .. }), Some(prunes), Some(from), Some(to)) =
            (self.edited_since(prior), self.prunes_since(prior), from.as_option(), to.as_option())
        else {
            return Value::Unknown;
        };
        let upgrade = (from.trim_start_matches('v') != to.trim_start_matches('v')).then(|| {
            let hops = from.parse().ok().zip(to.parse().ok()).map(|(from, to)| route::kubernetes_hops(&from, &to));
            format!(
                "upgrade Kubernetes {from}{} -> {to}",
                String::from_iter(hops.iter().flatten().map(|hop| format!(" -> {hop}")))
            )
        });
        let mending = prior.lags().then(|| format!("bring every part of Kubernetes to {to}"));
        let mut steps = Vec::from_iter(upgrade.or(mending));
        if (!steps.is_empty() && self.syncs_manifests()) || objects.contains(&Objects::All) {
            objects = [Objects::All].into();
        }
        let names = Vec::from_iter(objects.iter().map(ToString::to_string));
        steps.extend((!names.is_empty()).then(|| format!("apply {}", names.join(", "))));
        steps.extend(prunes.then(|| "delete Flannel and kube-proxy where they are off".to_owned()));
        change::next(&prior.change, &[first, steps].concat())
    }
}

impl Edited {
    /// The addresses of the control planes to take the objects from.
    pub fn sources(&self, members: &[Member]) -> Vec<IpAddr> {
        let has_them = |member: &&Member| self.sources.is_empty() || self.sources.contains(&member.hostname);
        members
            .iter()
            .filter(|member| member.role == Role::ControlPlane)
            .filter(has_them)
            .map(|member| member.address)
            .collect()
    }
}
