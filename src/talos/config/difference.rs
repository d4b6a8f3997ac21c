//! Where two configs differ, and what that takes. Paths are safe to show; values never leave this module.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Document, LEGACY};
use super::{Config, Problem};
use crate::talos::yaml::Node;

/// What Talos applies in the legacy document without a reboot. It does so with every other document too. Talos 1.14
/// accepts anything and lets the rest wait silently, so the decision has to be ours.
const LIVE: [&str; 22] = [
    "debug",
    "cluster",
    "machine.ca",
    "machine.acceptedCAs",
    "machine.time",
    "machine.certSANs",
    "machine.install",
    "machine.network",
    "machine.sysfs",
    "machine.sysctls",
    "machine.logging",
    "machine.controlPlane",
    "machine.kubelet",
    "machine.kernel",
    "machine.registries",
    "machine.pods",
    "machine.seccompProfiles",
    "machine.nodeAnnotations",
    "machine.nodeLabels",
    "machine.nodeTaints",
    "machine.features.kubePrism",
    "machine.features.hostDNS",
];
const LIVE_FEATURES: [&str; 3] = [
    "machine.features.kubernetesTalosAPIAccess",
    "machine.features.imageCache",
    "machine.features.nodeAddressSortAlgorithm",
];

/// How the paths begin that restart the kubelet or a static pod, on either side of contract 1.14.
const COMPONENTS: [&str; 14] = [
    "cluster.apiServer",
    "cluster.controllerManager",
    "cluster.scheduler",
    "cluster.externalCloudProvider",
    "machine.controlPlane",
    "machine.kubelet",
    "KubeAPIServer",
    "KubeAdmission",
    "KubeAudit",
    "KubeAuth",
    "KubeControllerManager",
    "KubeCredential",
    "KubeScheduler",
    "Kubelet",
];

/// Where CAs and keys live, on either side of contract 1.14.
const KEYS: [&str; 11] = [
    "machine.ca",
    "cluster.ca",
    "cluster.aggregatorCA",
    "cluster.serviceAccount",
    "cluster.etcd.ca",
    "cluster.secretboxEncryptionSecret",
    "cluster.aescbcEncryptionSecret",
    "KubeAPIServerCAConfig.issuingCA",
    "KubeAggregatorCAConfig.issuingCA",
    "KubeServiceAccountConfig.issuer.privateKey",
    "KubeEtcdEncryptionConfig.config",
];

/// What a cluster is known by, on either side of contract 1.14.
const IDENTITY: [&str; 10] = [
    "cluster.clusterName",
    "cluster.controlPlane.endpoint",
    "cluster.network.dnsDomain",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "KubeClusterConfig.clusterName",
    "KubeClusterConfig.endpoint",
    "KubeNetworkConfig.dnsDomain",
    "KubeNetworkConfig.podSubnets",
    "KubeNetworkConfig.serviceSubnets",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Added,
    Removed,
    Altered,
}

/// One setting that is not the same in two configs.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Such as `machine.kubelet.extraArgs`, or `HostnameConfig.hostname`. A list counts as one setting.
    pub path: String,
    /// The label of its document, and the keys that lead to it there.
    place: (String, Vec<String>),
    /// Talos takes it at once, and nothing follows it before the next boot.
    is_dormant: bool,
    change: Change,
}

/// The path, after the sign that a diff would give it.
impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = match self.change {
            Change::Added => '+',
            Change::Removed => '-',
            Change::Altered => '~',
        };
        write!(f, "{sign} {}", self.path)
    }
}

impl Difference {
    /// Whether it takes effect only at a boot.
    pub fn takes_boot(&self) -> bool {
        self.is_dormant || self.needs_reboot()
    }

    /// Whether Talos up to 1.13 says so itself, and refuses to apply it at once.
    pub fn needs_reboot(&self) -> bool {
        self.place.0.is_empty() && !LIVE.iter().chain(&LIVE_FEATURES).any(|live| self.is_under(live))
    }

    /// Whether it is known to restart the kubelet or a static pod.
    pub fn restarts_component(&self) -> bool {
        COMPONENTS.iter().any(|start| self.path.starts_with(start))
    }

    /// Whether it puts one CA or key in the place of another.
    pub fn replaces_key(&self) -> bool {
        self.change == Change::Altered && KEYS.iter().any(|key| self.is_under(key))
    }

    /// Whether it alters the cluster's name, endpoint, subnets or domain.
    pub fn changes_identity(&self) -> bool {
        self.change == Change::Altered && IDENTITY.iter().any(|setting| self.is_under(setting))
    }

    /// Whether it names the installer, which by itself changes nothing on a node.
    pub fn is_installer(&self) -> bool {
        self.is_under("machine.install.image") || self.is_under("UnattendedInstallConfig.installer.image")
    }

    fn is_under(&self, prefix: &str) -> bool {
        self.path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl Config {
    /// Every setting that differs, whatever the spelling and the order of documents.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let (ours, theirs, mut found) = (self.labelled(), other.labelled(), Vec::new());
        let find = |roots: &[(String, Node)], label: &str| roots.iter().position(|(each, _)| each == label);
        for (label, root) in &ours {
            compare((label, &[]), Some(root), find(&theirs, label).map(|at| &theirs[at].1), &mut found);
        }
        for (label, root) in theirs.iter().filter(|(label, _)| find(&ours, label).is_none()) {
            compare((label, &[]), None, Some(root), &mut found);
        }
        found.into_iter().map(|each| Difference { is_dormant: self.is_slow_to_become(other, &each), ..each }).collect()
    }

    /// It with those edits of `wanted` that need no boot.
    pub fn with_live_edits_of(&self, wanted: &Self) -> Result<Self, Vec<Problem>> {
        let (old, mut new) = (self.labelled(), wanted.labelled());
        for Difference { place: (label, keys), .. } in self.differences(wanted).iter().filter(|each| each.takes_boot())
        {
            let root = old.iter().find(|(own, _)| own == label).map(|(_, root)| root);
            let kept = root.and_then(|root| keys.iter().try_fold(root, |node, key| node.get(key))).cloned();
            let Some((key, parents)) = keys.split_last() else {
                new.retain(|(own, _)| own != label);
                new.extend(kept.map(|root| (label.clone(), root)));
                continue;
            };
            let root = new.iter_mut().find(|(own, _)| own == label).map(|(_, root)| root);
            match (root.and_then(|root| parents.iter().try_fold(root, |node, key| node.get_mut(key))), kept) {
                (Some(parent), Some(kept)) => parent.insert(key, kept),
                (Some(parent), None) => drop(parent.remove(key)),
                (None, _) => {}
            }
        }
        Self::from_nodes(self.release, &Vec::from_iter(new.into_iter().map(|(_, root)| root)))
    }

    /// Its documents as they are written, each with how its paths start.
    fn labelled(&self) -> Vec<(String, Node)> {
        let label = |document: &Document| if document.kind.name == LEGACY { String::new() } else { document.label() };
        self.documents.iter().map(|document| (label(document), self.encode(document))).collect()
    }

    fn is_slow_to_become(&self, other: &Self, difference: &Difference) -> bool {
        let is_in = |starts: &[&str]| starts.iter().any(|start| difference.path.starts_with(start));
        if is_in(&["machine.kernel", "KernelModuleConfig"]) {
            // A module is never unloaded.
            return !self.modules().is_subset(&other.modules());
        }
        if is_in(&["machine.registries", "RegistryAuthConfig"]) {
            // Only 1.14 restarts the container runtime for it.
            return !self.release.since(14) && self.logins() != other.logins();
        }
        // etcd listens everywhere until it is given subnets, and Talos moves its peer URL by itself.
        let narrows = difference.change == Change::Added && difference.is_under("cluster.etcd.advertisedSubnets");
        is_in(&["EnvironmentConfig"]) || (difference.is_under("cluster.etcd") && !narrows)
    }

    /// Each kernel module's name and parameters, in either form.
    fn modules(&self) -> BTreeSet<Vec<&str>> {
        let legacy = self.find(LEGACY, "machine.kernel.modules").into_iter().flat_map(Node::items);
        let words = legacy.chain(self.roots("KernelModuleConfig")).map(|module| {
            let parameters = module.get("parameters").into_iter().flat_map(Node::items);
            module.get("name").into_iter().chain(parameters).filter_map(Node::as_str).collect()
        });
        words.collect()
    }

    /// The login for each registry, in either form.
    fn logins(&self) -> BTreeMap<&str, [&str; 4]> {
        let legacy = self.find(LEGACY, "machine.registries.config").into_iter().flat_map(Node::entries);
        let legacy = legacy.filter_map(|entry| Some((entry.key.as_str(), entry.node.get("auth")?)));
        let documents = self.roots("RegistryAuthConfig").filter_map(|root| Some((root.get("name")?.as_str()?, root)));
        let fields = ["username", "password", "auth", "identityToken"];
        let logins = legacy.chain(documents).map(|(registry, login)| {
            (registry, fields.map(|field| login.get(field).and_then(Node::as_str).unwrap_or_default()))
        });
        logins.collect()
    }
}

fn compare((label, parents): (&str, &[&str]), old: Option<&Node>, new: Option<&Node>, found: &mut Vec<Difference>) {
    if old == new {
        return;
    }
    let mut keys: Vec<&str> =
        old.into_iter().chain(new).flat_map(Node::entries).map(|entry| entry.key.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    let change = match (old, new) {
        (None, _) => Change::Added,
        (_, None) => Change::Removed,
        _ => Change::Altered,
    };
    // What is added or removed whole is named whole. So `machine.features` then takes a reboot, as it does in Talos.
    if keys.is_empty() || change != Change::Altered {
        let path = [&[label], parents].concat()[usize::from(label.is_empty())..].join(".");
        let place = (label.to_owned(), parents.iter().map(|key| (*key).to_owned()).collect());
        return found.push(Difference { path, place, is_dormant: false, change });
    }
    for key in keys {
        compare(
            (label, &[parents, &[key]].concat()),
            old.and_then(|old| old.get(key)),
            new.and_then(|new| new.get(key)),
            found,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::super::Release;
    use super::*;

    #[test]
    fn differences_are_paths_that_know_what_they_take() {
        let parse = |text| Config::parse(Release::nearest("1.12".parse().unwrap()), text).unwrap();
        let old = parse("machine: {sysctls: {a: '1'}, env: {A: b}}\ncluster: {secretboxEncryptionSecret: x}");
        let new = parse(
            "cluster: {secretboxEncryptionSecret: y}\nmachine: {sysctls: {a: 1, b: 2}}\n---\n\
             {apiVersion: v1alpha1, kind: HostnameConfig, hostname: a}",
        );
        let differences = old.differences(&new);
        let seen: Vec<_> =
            differences.iter().map(|each| (each.path.as_str(), each.needs_reboot(), each.replaces_key())).collect();
        let expected = [
            ("cluster.secretboxEncryptionSecret", false, true),
            ("machine.env", true, false),
            ("machine.sysctls.b", false, false),
            ("HostnameConfig", false, false),
        ];
        assert_eq!(seen, expected);
    }

    #[test]
    fn what_talos_takes_at_once_and_reads_only_at_a_boot_takes_a_boot() {
        let document =
            |kind: &str, rest: &str| format!("machine: {{}}\n---\n{{apiVersion: v1alpha1, kind: {kind}, {rest}}}");
        let etcd = |settings: &str| format!("cluster: {{etcd: {{image: a, {settings}}}}}");
        let modules = |list: &str| format!("machine: {{kernel: {{modules: [{list}]}}}}");
        let registry = |settings: &str| format!("machine: {{registries: {{config: {{r.test: {{{settings}}}}}}}}}");
        let (nothing, login) = ("machine: {}".to_owned(), document("RegistryAuthConfig", "name: r.test, auth: x"));
        for (talos, old, new, takes_boot) in [
            ("1.13", etcd(""), etcd("extraArgs: {quota-backend-bytes: '1'}"), true),
            ("1.13", etcd(""), etcd("advertisedSubnets: [192.0.2.0/24]"), false),
            ("1.13", etcd("advertisedSubnets: [192.0.2.0/25]"), etcd("advertisedSubnets: [192.0.2.0/24]"), true),
            ("1.13", nothing.clone(), document("EnvironmentConfig", "variables: {https_proxy: a}"), true),
            ("1.13", nothing.clone(), registry("auth: {auth: x}"), true),
            ("1.13", nothing.clone(), registry("tls: {insecureSkipVerify: true}"), false),
            ("1.13", nothing.clone(), login.clone(), true),
            ("1.14", nothing.clone(), login.clone(), false),
            ("1.13", registry("auth: {auth: x}"), login, false),
            ("1.13", modules("{name: a}"), modules("{name: b}, {name: a}"), false),
            ("1.13", modules("{name: a}"), modules("{name: a, parameters: [x=1]}"), true),
            ("1.13", modules("{name: a}"), nothing.clone(), true),
            ("1.14", modules("{name: a}"), document("KernelModuleConfig", "name: a"), false),
            ("1.14", document("KernelModuleConfig", "name: a"), nothing, true),
        ] {
            let parse = |text| Config::parse(Release::nearest(talos.parse().unwrap()), text).unwrap();
            let differences = parse(&old).differences(&parse(&new));
            assert!(!differences.is_empty() && !differences.iter().any(Difference::needs_reboot), "{old} -> {new}");
            assert_eq!(differences.iter().any(Difference::takes_boot), takes_boot, "{old} -> {new}");
        }
    }
}
