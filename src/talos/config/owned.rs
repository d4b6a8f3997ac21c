//! The settings that an attribute owns: patches may not set them, and they are written last.
//!
//! Last, because an innocent patch can lose them: on contract 1.14 any patch to the install document erases its disk.

use super::component::Image;
use super::document::LEGACY;
use super::generate::{NETWORK_DOCUMENTS, disk_selector};
use super::{ClusterSettings, Component, Config, NodeSettings, Problem};
use crate::talos::yaml::{Node, Value};

const HOSTNAME: &str = "HostnameConfig";
const INSTALL: &str = "UnattendedInstallConfig";

/// A kind, a path in it, and the attribute that owns the value there.
const OWNED: [(&str, &str, &str); 7] = [
    (LEGACY, "machine.network.hostname", "hostname"),
    (HOSTNAME, "hostname", "hostname"),
    (LEGACY, "machine.install.disk", "disk"),
    (LEGACY, "machine.install.diskSelector", "disk"),
    (INSTALL, "provisioning.diskSelector.match", "disk"),
    (LEGACY, "machine.install.image", "installer_image"),
    (INSTALL, "installer.image", "installer_image"),
];

/// Writes the owned settings, and returns a problem for each one that a patch has set.
pub(super) fn enforce(config: &mut Config, cluster: &ClusterSettings, node: &NodeSettings) -> Vec<Problem> {
    let mut problems = claims(config, node);
    write_hostname(config, cluster, node);
    write_install(config, cluster, node);
    config.pass_on(&node.kernel_args);
    for &component in Component::of(node.role) {
        problems.extend(write_image(config, cluster, component).err());
    }
    problems
}

fn problem_at(kind: &str, path: &str, value: &Node, message: String) -> Problem {
    Problem::new(value.origin, if kind == LEGACY { path.to_owned() } else { format!("{kind}.{path}") }, message)
}

/// Takes out what patches have claimed, so that validation does not report it a second time.
fn claims(config: &mut Config, node: &NodeSettings) -> Vec<Problem> {
    let differs = |kind, path, allowed: &str| config.find(kind, path).and_then(Node::as_str) != Some(allowed);
    let automatic_hostname = differs(HOSTNAME, "auto", "off").then_some((HOSTNAME, "auto", "hostname"));
    let role = differs(LEGACY, "machine.type", &node.role.to_string()).then_some((LEGACY, "machine.type", "role"));
    let mut problems = Vec::new();
    for (kind, path, attribute) in OWNED.into_iter().chain(automatic_hostname).chain(role) {
        let Some(value) = config.find(kind, path).filter(|value| value.origin.patch.is_some()) else { continue };
        let message = format!("a patch may not set this; remove it and use the node's `{attribute}` attribute");
        problems.push(problem_at(kind, path, value, message));
        config.unset(kind, path);
    }
    config.set(LEGACY, "machine.type", node.role.to_string().as_str());
    problems
}

fn write_hostname(config: &mut Config, cluster: &ClusterSettings, node: &NodeSettings) {
    if cluster.contract < NETWORK_DOCUMENTS && config.root(HOSTNAME).is_none() {
        config.set(LEGACY, "machine.network.hostname", node.hostname.as_str());
    } else if let Some(document) = config.root_or_insert(HOSTNAME) {
        document.remove("auto");
        document.set("hostname", node.hostname.as_str());
    }
}

fn write_install(config: &mut Config, cluster: &ClusterSettings, node: &NodeSettings) {
    if config.prefers_document(INSTALL, "machine.install", cluster.contract) {
        if config.root(INSTALL).is_none() {
            // Left unset, this means true.
            config.set(INSTALL, "provisioning.wipe", Value::Bool(false));
        }
        config.set(INSTALL, "provisioning.diskSelector.match", disk_selector(&node.install_disk).as_str());
        config.set(INSTALL, "installer.image", node.installer_image.as_str());
    } else {
        config.set(LEGACY, "machine.install.disk", node.install_disk.as_str());
        config.set(LEGACY, "machine.install.image", node.installer_image.as_str());
    }
}

/// A patch may choose the repository. The tag is always the cluster's: without one, Talos would pick its own default.
fn write_image(config: &mut Config, cluster: &ClusterSettings, component: Component) -> Result<(), Problem> {
    let version = &cluster.kubernetes_version;
    let (kind, path) = config.image_home(component, cluster.contract);
    if (component, config.root(kind)) == (Component::Proxy, None) {
        let message =
            "deleting KubeProxyConfig leaves kube-proxy running; set the cluster's `kube_proxy = false` instead";
        return Err(Problem::general(message));
    }
    let given = config.find(kind, path);
    let image = Image::parse(given.and_then(Node::as_str).unwrap_or(component.repository()));
    if image.tag.is_none() && !image.has_digest {
        let reference = format!("{}:{}", image.repository, version.tag());
        config.set(kind, path, reference.as_str());
    } else if let Some(given) = given.filter(|_| image.version().as_ref() != Some(version)) {
        let message = format!(
            "a patch may move this image to another registry, but its version is `kubernetes_version`; leave the tag \
             out, or make it {}",
            version.tag()
        );
        return Err(problem_at(kind, path, given, message));
    }
    Ok(())
}
