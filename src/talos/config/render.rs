//! A node's config from start to finish: generate, patch, write what attributes own, validate.

use std::fmt;
use std::sync::OnceLock;

use super::document::LEGACY;
use super::generate::KUBERNETES_DOCUMENTS;
use super::{ClusterSettings, Cni, Config, Findings, NodeSettings, Problem, Release, Role, arguments, owned};
use crate::talos::secrets::Secrets;
use crate::talos::yaml::Node;

/// A valid config for one node.
#[derive(Clone)]
pub struct Rendered {
    /// What is allowed, but probably not meant.
    pub warnings: Vec<Problem>,
    config: Config,
    /// Written when it is first asked for, which most of a plan's configs never are.
    text: OnceLock<String>,
    has_cni: bool,
}

impl Rendered {
    /// The config as Talos would write it. It holds secrets.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| self.config.to_yaml())
    }

    /// The config, to inspect or compare.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether Talos installs a CNI, after patches. Without one, nodes stay NotReady until the user's is running.
    ///
    /// Ask a control plane's config: from contract 1.14 a worker's does not say, and this repeats the cluster's `cni`.
    pub fn has_cni(&self) -> bool {
        self.has_cni
    }

    /// Changes it, as to keep what a running node has and only work on the whole cluster may move.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(&mut self.config);
        self.text.take();
    }
}

impl fmt::Debug for Rendered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rendered")
            .field("config", &self.config)
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}

/// Renders one node's config. A pure function: equal input gives equal bytes.
///
/// # Errors
/// Every problem of the first stage that has any: the versions, reading the patches, merging them, or validation.
pub fn render(
    cluster: &ClusterSettings,
    node: &NodeSettings,
    secrets: &Secrets,
    patches: &[&str],
) -> Result<Rendered, Vec<Problem>> {
    let mut warnings = check_versions(cluster, node).into_result()?;
    let release = Release::nearest(node.talos_version.contract());
    let (mut config, patch_warnings) = arguments::generate(cluster, node, secrets, release)?.patched(patches)?;
    warnings.extend(patch_warnings);

    let mut errors = owned::enforce(&mut config, cluster, node);
    let findings = config.validate(&node.talos_version);
    let claimed: Vec<_> = errors.iter().map(|error| error.path.clone()).collect();
    errors.extend(findings.errors.into_iter().filter(|error| !claimed.contains(&error.path)));
    warnings.extend(findings.warnings);
    let warnings = Findings { errors, warnings }.into_result()?;
    Ok(Rendered { warnings, text: OnceLock::new(), has_cni: has_cni(&config, cluster, node), config })
}

fn check_versions(cluster: &ClusterSettings, node: &NodeSettings) -> Findings {
    let mut findings = Findings::default();
    let (talos, contract, newest) = (&node.talos_version, cluster.contract, Release::newest().contract);
    if let Err(error) = talos.supports(&cluster.kubernetes_version) {
        findings.errors.push(Problem::general(error));
    }
    if contract > talos.contract() {
        findings.errors.push(Problem::general(format!(
            "Talos {talos} cannot read a config of contract {contract}; upgrade Talos before raising `config_contract`"
        )));
    }
    if talos.contract() > newest {
        findings.warnings.push(Problem::general(format!(
            "Talos {talos} is newer than this provider, so its config is generated and checked as for Talos {newest}; \
             upgrade the provider to use newer keys"
        )));
    }
    findings
}

fn has_cni(config: &Config, cluster: &ClusterSettings, node: &NodeSettings) -> bool {
    match config.find(LEGACY, "cluster.network") {
        Some(network) => network.find("cni.name").and_then(Node::as_str) != Some("none"),
        None if node.role == Role::Worker => cluster.cni != Cni::None,
        None if cluster.contract < KUBERNETES_DOCUMENTS && config.root("KubeNetworkConfig").is_none() => true,
        None => {
            config.root("KubeFlannelCNIConfig").is_some()
                || config.position("KubeExternalManifestConfig", "custom-cni").is_some()
        }
    }
}
