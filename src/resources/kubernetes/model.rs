//! The attributes of `talos_kubernetes`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tf_provider::schema::AttributeType::{AttributeList, String as StringType};
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::credentials::Exports;
use crate::lifecycle::campaign::WaitFor;
use crate::lifecycle::cluster::Backup;
use crate::lifecycle::datacenter::Survey;
use crate::lifecycle::spec::{ClusterSpec, Leg, Member, Passage};
use crate::plugin::attributes::{attributes, computed, defaulted, optional, required, schema, strings};
use crate::plugin::on_change::{Effects, OnChange, with_effects};
use crate::resources::shared::member::{self, MemberModel, Members, parse_members};
use crate::resources::shared::{Handle, borrow_secrets, handle_attribute, parse_handle};
use crate::resources::support::timeouts::{self, Timeouts, TimeoutsModel};
use crate::resources::support::{Context, Flag, Input, Text, Texts, field, syntax};
use crate::talos::config::Role;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KubernetesModel {
    pub cluster: Value<Handle>,
    pub nodes: Members,
    pub wait_for: Text,
    pub restore_from: Text,
    pub restore_identity_file: Text,
    pub sync_manifests: Flag,
    pub prune_manifests: Flag,
    pub change: Text,
    pub drift: Texts,
    pub timeouts: Value<TimeoutsModel>,
    #[serde(flatten)]
    pub exports: Exports,
    #[serde(skip)]
    pub private: Remembered,
}

/// Its private data. States hold it, so the names of its fields are fixed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    #[serde(flatten)]
    pub survey: Survey,
    pub passage: Passage,
    /// The parts of Kubernetes that the API last said to be at another version.
    pub lagging: Vec<String>,
    /// Whether the API did not answer the last refresh.
    pub is_silent: bool,
}

pub struct Kubernetes {
    pub cluster: ClusterSpec,
    pub members: Vec<Member>,
    pub wait_for: WaitFor,
    pub restore_from: Option<Backup>,
    pub timeouts: Timeouts,
}

/// What the plan makes of an edit.
const EFFECTS: &Effects<'static> = &[
    (OnChange::Nothing, &["wait_for", "restore_identity_file", "timeouts.*"]),
    (OnChange::Live, &["nodes", "sync_manifests", "prune_manifests"]),
    (OnChange::Varies("may restore etcd, and replaces nothing"), &["restore_from"]),
    (OnChange::Varies("needs no reboot; another identity replaces the resource"), &["cluster"]),
];

#[rustfmt::skip]
pub fn resource_schema() -> Schema {
    let mut attributes = attributes([
        ("cluster", handle_attribute()),
        ("nodes", required(AttributeList(member::schema()), "The `member` of each node, with at least one control \
            plane.")),
        ("wait_for", defaulted(StringType, "`api` ends once the API answers, which is enough to install a CNI. `ready` \
            also waits for every node to be Ready. Default: `api`.")),
        ("restore_from", optional(StringType, "The path of an etcd snapshot, to restore when no control plane has \
            etcd's data. It may be compressed with zstd and encrypted with age, as `talos-backup` does. It is ignored while \
            etcd has quorum. Default: none.")),
        ("restore_identity_file", optional(StringType, "The path of a file with the age key for that. Default: none.")),
        ("prune_manifests", optional(AttributeType::Bool, "Whether to delete what Talos has deployed for Flannel and \
            kube-proxy, where the cluster has them switched off. Default: `false`, so that their successor can come \
            first.")),
        ("sync_manifests", optional(AttributeType::Bool, "Whether the objects of inline and bootstrap manifests follow \
            edits and upgrades. With `false` Talos still creates them, and none is ever updated, not even kube-proxy: for \
            those who hand them to Argo CD or Flux. Default: `true`.")),
        ("timeouts", timeouts::attribute()),
        ("change", computed(StringType, "What its latest upgrade, rotation or edit does, counted, such as `#2: apply \
            ConfigMap kube-system/cilium-config`.")),
        ("drift", computed(strings(), "Parts of Kubernetes that run another version than the cluster's, and CAs or \
            endpoints that are between two applies. The next apply mends them.")),
    ]);
    attributes
        .extend(Exports::attributes("Its certificate lasts a year, and a refresh renews it in its last 90 days."));
    schema(
        0,
        "Bootstraps a cluster once and gives its credentials. Whatever uses them runs after the API answers.",
        with_effects(attributes, EFFECTS),
    )
}

impl KubernetesModel {
    pub fn parse(&self, input: &mut Input<'_>, context: &Context) -> Option<Kubernetes> {
        let cluster = parse_handle(input, context, &self.cluster);
        let members = parse_members(input, &self.cluster, &self.nodes);
        let wait_for = input.at("wait_for").parse(&self.wait_for);
        let restore_from = input.at("restore_from").maybe_checked(&self.restore_from, syntax::path);
        let identity_file = input.at("restore_identity_file").maybe_checked(&self.restore_identity_file, syntax::path);
        let timeouts = timeouts::parse(input, &self.timeouts);
        let has_control_plane = self.control_planes().is_none_or(|control_planes| !control_planes.is_empty());
        input.at("nodes").require(
            has_control_plane,
            "No control plane",
            "needs at least one node whose `role` is `controlplane`",
        )?;
        Some(Kubernetes {
            cluster: cluster?,
            members: members?,
            wait_for: wait_for?,
            restore_from: restore_from?
                .zip(Some(identity_file?))
                .map(|(path, key)| Backup { path: path.into(), identity_file: key.map(Into::into) }),
            timeouts: timeouts?,
        })
    }

    pub fn lags(&self) -> bool {
        !self.private.lagging.is_empty()
    }

    pub fn has_secrets(&self, context: &Context) -> bool {
        self.cluster.as_ref_option().is_some_and(|handle| handle.has_secrets(context))
    }

    /// This state, as the starting point of a change to `config`.
    pub fn before(mut self, config: &Self) -> Self {
        borrow_secrets(&mut self.cluster, &config.cluster);
        self
    }

    /// Plans the exports. A kubeconfig stays known while it works, or a provider that is configured with it would be left to
    /// dial localhost. It does through the apply that brings a new CA or endpoint, and the refresh after that renews it.
    pub fn plan_exports(&mut self, cluster: Option<&ClusterSpec>, prior: Option<&Self>) {
        let identity =
            |model: &Self| [field(&model.cluster, |of| &of.settings.name), field(&model.cluster, |of| &of.id)];
        let endpoints =
            |model: &Self| Some(model.control_planes()?.iter().map(|node| node.address.clone()).collect::<Vec<_>>());
        self.exports = Exports::unknown();
        let Some(prior) = prior.filter(|prior| identity(prior) == identity(self)) else { return };
        self.exports = prior.exports.clone();
        let is_last_leg =
            cluster.and_then(|cluster| prior.private.passage.due(cluster)).is_some_and(|(leg, _)| leg == Leg::Leave);
        if (prior.private.is_silent || is_last_leg)
            && !cluster.is_some_and(|cluster| self.exports.has_kubeconfig_of(cluster))
        {
            self.exports.forget_kubeconfig();
        }
        if endpoints(prior) != endpoints(self)
            || !cluster.is_some_and(|cluster| self.exports.has_talosconfig_of(cluster))
        {
            self.exports.talosconfig = Value::Unknown;
        }
    }

    /// `None` while it is not known which nodes those are.
    pub fn control_planes(&self) -> Option<Vec<&MemberModel>> {
        let mut control_planes = Vec::new();
        for node in self.nodes.as_ref_option()? {
            let node = node.as_ref_option()?;
            control_planes
                .extend((node.role.as_deref_option()?.parse().ok() == Some(Role::ControlPlane)).then_some(node));
        }
        Some(control_planes)
    }

    /// Warns when the loss of one host would take etcd's quorum with it.
    pub fn check_spread(&self, input: &mut Input<'_>) {
        let control_planes = self.control_planes().unwrap_or_default();
        let mut counts = BTreeMap::<&str, usize>::new();
        for host in control_planes.iter().filter_map(|node| node.host.as_deref_option()) {
            *counts.entry(host).or_default() += 1;
        }
        let total = control_planes.len();
        if let Some((host, count)) = counts.into_iter().find(|(_, count)| total > 1 && 2 * count > total) {
            let detail = format!(
                "has {count} of its {total} control planes on {host}, so the cluster goes down with that \
                 host. Spread them over more hosts"
            );
            input.at("nodes").warn("One host holds an etcd majority", detail);
        }
    }
}
