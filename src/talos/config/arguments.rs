//! A cluster's and a node's arguments, each in the form that the contract wants.

use serde_json::{Value as Json, json};

use super::document::LEGACY;
use super::generate::{KUBERNETES_DOCUMENTS, NETWORK_DOCUMENTS, document};
use super::merge::merge;
use super::problem::Path;
use super::{
    ClusterSettings, Config, Generator, NodeSettings, Problem, Release, Role, access, addressing, worker_may_set_label,
};
use crate::talos::secrets::Secrets;
use crate::talos::yaml::Node;

/// The config that patches start from.
pub(super) fn generate(
    cluster: &ClusterSettings,
    node: &NodeSettings,
    secrets: &Secrets,
    release: &'static Release,
) -> Result<Config, Vec<Problem>> {
    let endpoint = access::spelled(&cluster.endpoint);
    let version = cluster.kubernetes_version.to_string();
    let defaults = Generator::new(cluster.contract, node.role, &cluster.name, endpoint, &version, secrets);
    let subnets = |given: &[ipnet::IpNet], default: &[String]| match given {
        [] => default.to_vec(),
        _ => given.iter().map(ToString::to_string).collect(),
    };
    let generator = Generator {
        install_disk: &node.install_disk,
        install_image: &node.installer_image,
        cert_sans: cluster.cert_sans.clone(),
        dns_domain: &cluster.dns_domain,
        pod_subnets: subnets(&cluster.pod_subnets, &defaults.pod_subnets),
        service_subnets: subnets(&cluster.service_subnets, &defaults.service_subnets),
        cni: cluster.cni,
        schedule_on_control_planes: cluster.schedule_on_control_planes,
        ..defaults
    };
    cluster.contract.check_supported().map_err(|error| vec![Problem::general(error)])?;
    let mut config = generator.generate(release)?;

    let mut additions = Additions::default();
    additions.resolver(cluster, node);
    additions.kubernetes_node(cluster, node);
    if node.role == Role::ControlPlane {
        additions.control_plane(cluster, node);
    }
    additions.network(cluster, node);
    for addition in Config::from_nodes(release, &additions.0)?.documents {
        match config.position(addition.kind.name, addition.name()) {
            Some(index) => {
                let root = &mut config.documents[index].root;
                merge(release, root, addition.root, &addition.kind.root, Path::Root(addition.kind.name))
                    .map_err(|problem| vec![problem])?;
            }
            None => config.push(addition),
        }
    }
    Ok(config)
}

/// The settings that `talosctl gen config` has no option for, as documents to merge into its output.
#[derive(Default)]
struct Additions(Vec<Node>);

impl Additions {
    /// Sets a value in the document of an unnamed kind, unless it is an empty list or map.
    fn set(&mut self, kind: &str, path: &str, value: Json) {
        if value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|map| map.is_empty()) {
            return;
        }
        let is_kind = |root: &Node| root.get("kind").and_then(Node::as_str).unwrap_or(LEGACY) == kind;
        let index = self.0.iter().position(is_kind).unwrap_or_else(|| {
            self.0.push(if kind == LEGACY { Node::empty_map() } else { document(kind, json!({})).into() });
            self.0.len() - 1
        });
        self.0[index].set(path, value);
    }

    fn resolver(&mut self, cluster: &ClusterSettings, node: &NodeSettings) {
        if cluster.contract >= NETWORK_DOCUMENTS {
            let nameservers = node.nameservers.iter().map(|address| json!({ "address": address }));
            self.set("ResolverConfig", "nameservers", nameservers.collect());
            self.set("ResolverConfig", "searchDomains.domains", json!(node.search_domains));
        } else {
            self.set(LEGACY, "machine.network.nameservers", json!(node.nameservers));
            self.set(LEGACY, "machine.network.searchDomains", json!(node.search_domains));
        }
    }

    fn kubernetes_node(&mut self, cluster: &ClusterSettings, node: &NodeSettings) {
        let is_worker = node.role == Role::Worker;
        let labels = node.labels.iter().filter(|(key, _)| !is_worker || worker_may_set_label(key));
        let labels: Json = labels.map(|(key, value)| (key, value.as_str())).collect();
        let (mut taints, mut registration) = (json!({}), Vec::new());
        for (key, taint) in &node.taints {
            match (is_worker, taint.value()) {
                (false, _) => taints[key] = taint.to_string().into(),
                (true, "") => registration.push(json!({ "key": key, "effect": taint.effect() })),
                (true, value) => registration.push(json!({ "key": key, "value": value, "effect": taint.effect() })),
            }
        }
        let subnets = json!(node.advertised_subnets);
        if cluster.contract >= KUBERNETES_DOCUMENTS {
            self.set("KubeNodeConfig", "labels", labels);
            self.set("KubeNodeConfig", "taints", taints);
            self.set("KubeNodeConfig", "nodeIP.validSubnets", subnets);
            self.set("KubeletConfig", "config.registerWithTaints", registration.into());
        } else {
            self.set(LEGACY, "machine.nodeLabels", labels);
            self.set(LEGACY, "machine.nodeTaints", taints);
            self.set(LEGACY, "machine.kubelet.nodeIP.validSubnets", subnets);
            self.set(LEGACY, "machine.kubelet.extraConfig.registerWithTaints", registration.into());
        }
    }

    fn control_plane(&mut self, cluster: &ClusterSettings, node: &NodeSettings) {
        self.set(LEGACY, "cluster.etcd.advertisedSubnets", json!(node.advertised_subnets));
        match &cluster.issuer {
            None => {}
            Some(issuer) if cluster.contract >= KUBERNETES_DOCUMENTS => {
                self.set("KubeServiceAccountConfig", "issuer.issuerURL", json!(issuer))
            }
            Some(issuer) => {
                let flags = json!({ "api-audiences": issuer, "service-account-issuer": issuer });
                self.set(LEGACY, "cluster.apiServer.extraArgs", flags);
            }
        }
        match cluster.kube_proxy {
            true => {}
            false if cluster.contract >= KUBERNETES_DOCUMENTS => self.set("KubeProxyConfig", "enabled", json!(false)),
            false => self.set(LEGACY, "cluster.proxy.disabled", json!(true)),
        }
    }

    fn network(&mut self, cluster: &ClusterSettings, node: &NodeSettings) {
        let vip = cluster.vip.filter(|_| node.role == Role::ControlPlane);
        let mut documents = Vec::new();
        if cluster.contract < NETWORK_DOCUMENTS {
            self.set(LEGACY, "machine.network.interfaces", addressing::interfaces(node, vip));
        } else {
            documents = addressing::documents(node, vip);
        }
        documents.extend(addressing::former_vips(node, &documents));
        self.0.extend(documents.into_iter().map(Node::from));
    }
}
