//! What a node needs from its machine config, whether that is in the v1alpha1 document or in newer ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use url::Url;

use super::components::{self, Component, Launch};
use super::manifests::{self, Manifests};
use super::network::Layer;
use super::{Version, validate};
use crate::kubernetes::Taint;
use crate::net::pki::{self, Authority};
use crate::yaml::{self, Loose};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub struct Config {
    /// Exactly as submitted.
    pub text: String,
    pub v1alpha1: Value,
    pub control_plane: bool,
    pub token: String,
    /// The CAs whose clients apid admits.
    pub os_cas: Vec<CertificateDer<'static>>,
    /// Only control planes have the key.
    pub os_authority: Option<Arc<Authority>>,
    pub cert_sans: Vec<String>,
    pub network: Layer,
    pub install: Option<Install>,
    /// The system volumes that it has settings for.
    pub volumes: Vec<String>,
    /// Tells one cluster's etcd from another's.
    pub etcd_ca: Option<String>,
    pub etcd_subnets: Vec<String>,
    pub cluster: Cluster,
    pub kubelet: Kubelet,
    pub launches: BTreeMap<Component, Launch>,
    /// Empty on a worker.
    pub manifests: Manifests,
    /// The Talos whose defaults filled the gaps.
    read_by: Version,
}

pub struct Install {
    pub image: Option<String>,
    pub target: Target,
}

pub enum Target {
    Path(String),
    /// A legacy `diskSelector`.
    Fields(Value),
    Cel(String),
}

pub struct Cluster {
    pub name: String,
    pub endpoint: String,
    pub endpoint_host: String,
    /// What kubelets join with. It tells one cluster from another, whatever becomes of its CA.
    pub token: String,
    /// The CA that issues, as far as this node knows, and then those that it accepts besides.
    pub cas: Vec<CertificateDer<'static>>,
    pub authority: Option<Arc<Authority>>,
    pub cert_sans: Vec<String>,
    pub service_account_key: Option<String>,
    /// Of service account tokens.
    pub issuer: String,
    pub audiences: String,
    pub service_subnets: Vec<String>,
    pub installs_cni: bool,
    /// What it is known by to the discovery service, if it uses that.
    pub discovery_id: Option<String>,
}

pub struct Kubelet {
    pub subnets: Vec<String>,
    pub registers: bool,
    pub registers_with_fqdn: bool,
    /// Given to the kubelet, which puts them on its Node when it creates it.
    pub initial_labels: BTreeMap<String, String>,
    pub initial_taints: Vec<Taint>,
    /// Kept on the Node by Talos, as far as the node's credentials allow.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Invalid(String),
}

/// A config split into its v1alpha1 document and the rest.
pub struct Documents {
    pub v1alpha1: Value,
    pub others: Vec<Value>,
}

impl Documents {
    pub fn get(&self, kind: &str) -> &Value {
        self.others.iter().find(|document| document["kind"] == kind).unwrap_or(&Value::Null)
    }

    pub fn legacy(&self, pointer: &str) -> &Value {
        self.v1alpha1.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// A setting from its own document, or else from its place in v1alpha1.
    pub fn either(&self, kind: &str, pointer: &str, legacy: &str) -> &Value {
        self.get(kind).pointer(pointer).unwrap_or_else(|| self.legacy(legacy))
    }
}

impl Config {
    /// Reads a config as a node of this version would. One without a v1alpha1 document is partial, and gives nothing.
    pub fn load(text: &str, version: Version) -> Result<Option<Arc<Self>>, Rejection> {
        Self::decode(text, version, true)
    }

    /// Reads a saved config at boot, perhaps after an upgrade. Only from 1.14 is it validated again.
    pub fn reload(self: Arc<Self>, version: Version) -> Result<Option<Arc<Self>>, Rejection> {
        if self.read_by == version { Ok(Some(self)) } else { Self::decode(&self.text, version, version.minor >= 14) }
    }

    fn decode(text: &str, version: Version, validates: bool) -> Result<Option<Arc<Self>>, Rejection> {
        let all = yaml::documents(text).map_err(Rejection::Unreadable)?;
        validate::decodable(&all, version).map_err(Rejection::Unreadable)?;
        let (others, mut legacy): (_, Vec<_>) = all.into_iter().partition(|document| document.get("kind").is_some());
        let Some(v1alpha1) = legacy.pop() else { return Ok(None) };
        let documents = Documents { v1alpha1, others };
        if validates {
            validate::consistent(&documents, version).map_err(Rejection::Invalid)?;
        }
        let config = Self::read(text, &documents, version).map_err(|why| Rejection::Invalid(why.to_string()))?;
        Ok(Some(Arc::new(config)))
    }

    fn read(text: &str, documents: &Documents, version: Version) -> Result<Self, pki::Error> {
        let machine = documents.legacy("/machine");
        let control_plane = is_control_plane(documents);
        let (os_ca, os_authority) = authority(&machine["ca"]["crt"], &machine["ca"]["key"], control_plane)
            .map_err(|why| format!("issuing CA or some accepted CAs are required (.machine.ca): {why}"))?;
        let accepted = machine["acceptedCAs"].items().iter().filter_map(|ca| pki::certificate(&pem(&ca["crt"])?).ok());
        Ok(Self {
            text: text.into(),
            v1alpha1: documents.v1alpha1.clone(),
            control_plane,
            token: machine["token"].text().unwrap_or_default(),
            os_cas: [os_ca].into_iter().chain(accepted).collect(),
            os_authority,
            cert_sans: machine["certSANs"].texts(),
            network: Layer::of_config(&machine["network"], &documents.others)?,
            install: install(documents),
            volumes: documents
                .others
                .iter()
                .filter(|it| it["kind"] == "VolumeConfig")
                .filter_map(|it| it["name"].text())
                .collect(),
            etcd_ca: documents.legacy("/cluster/etcd/ca/crt").text(),
            etcd_subnets: documents.legacy("/cluster/etcd/advertisedSubnets").texts(),
            cluster: cluster(documents, control_plane)?,
            kubelet: kubelet(documents, control_plane)?,
            launches: components::launches(documents, control_plane, version),
            manifests: if control_plane { manifests::of_config(documents, version) } else { Manifests::new() },
            read_by: version,
        })
    }
}

pub fn is_control_plane(documents: &Documents) -> bool {
    matches!(documents.legacy("/machine/type").as_str(), Some("controlplane" | "init"))
}

/// v1alpha1 holds PEM in base64; the newer documents hold it plain.
fn pem(value: &Value) -> Option<String> {
    let text = value.text()?;
    if text.starts_with("-----") { Some(text) } else { String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok() }
}

fn authority(
    certificate: &Value,
    key: &Value,
    signs: bool,
) -> Result<(CertificateDer<'static>, Option<Arc<Authority>>), pki::Error> {
    let certificate = pki::certificate(&pem(certificate).ok_or("no certificate")?)?;
    if !signs {
        return Ok((certificate, None));
    }
    let authority = Authority::load(certificate.clone(), &pem(key).ok_or("no key")?)?;
    Ok((certificate, Some(Arc::new(authority))))
}

fn install(documents: &Documents) -> Option<Install> {
    let (unattended, legacy) = (documents.get("UnattendedInstallConfig"), documents.legacy("/machine/install"));
    let target = match unattended["provisioning"]["diskSelector"]["match"].text() {
        Some(condition) => Target::Cel(condition),
        None if legacy["diskSelector"].is_object() => Target::Fields(legacy["diskSelector"].clone()),
        None => Target::Path(legacy["disk"].text()?),
    };
    Some(Install { image: unattended["installer"]["image"].text().or_else(|| legacy["image"].text()), target })
}

fn cluster(documents: &Documents, control_plane: bool) -> Result<Cluster, pki::Error> {
    let endpoint = documents.either("KubeClusterConfig", "/endpoint", "/cluster/controlPlane/endpoint").text();
    let endpoint = endpoint.ok_or("cluster controlplane endpoint is required")?;
    let url = Url::parse(&endpoint).ok().filter(|url| url.scheme() == "https");
    let host = url.as_ref().and_then(Url::host_str).ok_or("invalid controlplane endpoint")?;

    let issuing = |pointer, legacy| documents.either("KubeAPIServerCAConfig", pointer, legacy);
    let accepted = documents.get("KubeAPIServerCAConfig").pointer("/acceptedCAs/0").filter(|_| !control_plane);
    let certificate = accepted.unwrap_or(issuing("/issuingCA/cert", "/cluster/ca/crt"));
    let (ca, authority) = authority(certificate, issuing("/issuingCA/key", "/cluster/ca/key"), control_plane)
        .map_err(|why| format!("the Kubernetes CA is unusable: {why}"))?;

    let others = issuing("/acceptedCAs", "/cluster/acceptedCAs").items().iter();
    let others = others.filter_map(|other| pki::certificate(&pem(other.get("crt").unwrap_or(other))?).ok());
    let usual_issuer =
        documents.get("KubeServiceAccountConfig")["issuer"]["issuerURL"].text().unwrap_or(endpoint.clone());
    let flag = |name: &str| {
        let flags = documents.either("KubeAPIServerConfig", "/extraArgs", "/cluster/apiServer/extraArgs");
        flags[name].text().unwrap_or(usual_issuer.clone())
    };
    let installs_cni = match documents.get("KubeNetworkConfig") {
        Value::Null => documents.legacy("/cluster/network/cni/name") != "none",
        _ => documents
            .others
            .iter()
            .any(|other| other["kind"] == "KubeFlannelCNIConfig" || other["name"] == "custom-cni"),
    };
    let discovery = documents.legacy("/cluster/discovery");
    let is_discovered = !documents.get("DiscoveryServiceConfig").is_null()
        || (discovery["enabled"] == true && discovery["registries"]["service"]["disabled"] != true);
    let id = documents.either("DiscoveryIdentityConfig", "/clusterID", "/cluster/id");
    let signing_key = documents.either("KubeServiceAccountConfig", "/issuer/privateKey", "/cluster/serviceAccount/key");
    Ok(Cluster {
        name: documents.either("KubeClusterConfig", "/clusterName", "/cluster/clusterName").text().unwrap_or_default(),
        endpoint_host: host.trim_matches(['[', ']']).into(),
        endpoint,
        token: documents.legacy("/cluster/token").text().unwrap_or_default(),
        cas: [ca].into_iter().chain(others).collect(),
        issuer: flag("service-account-issuer"),
        audiences: flag("api-audiences"),
        authority,
        cert_sans: documents.either("KubeAPIServerConfig", "/certExtraSANs", "/cluster/apiServer/certSANs").texts(),
        service_account_key: pem(signing_key),
        service_subnets: documents
            .either("KubeNetworkConfig", "/serviceSubnets", "/cluster/network/serviceSubnets")
            .texts(),
        installs_cni,
        discovery_id: id.text().filter(|_| is_discovered),
    })
}

fn kubelet(documents: &Documents, control_plane: bool) -> Result<Kubelet, pki::Error> {
    let kubelet = |pointer, legacy| documents.either("KubeletConfig", pointer, legacy);
    let node = |pointer, legacy| documents.either("KubeNodeConfig", pointer, legacy);
    let argument = |name: &str| {
        let value = kubelet("/extraArgs", "/machine/kubelet/extraArgs")[name].text().unwrap_or_default();
        Vec::from_iter(value.split(',').filter(|item| !item.is_empty()).map(String::from))
    };

    let mut labels = node("/labels", "/machine/nodeLabels").text_map();
    let mut taints = node("/taints", "/machine/nodeTaints").text_map();
    if control_plane && documents.get("KubeNodeConfig").is_null() {
        labels.insert(CONTROL_PLANE.into(), String::new());
        let flags = ["/cluster/allowSchedulingOnControlPlanes", "/cluster/allowSchedulingOnMasters"];
        if !flags.iter().any(|flag| documents.legacy(flag).is_true()) {
            taints.insert(CONTROL_PLANE.into(), "NoSchedule".into());
        }
    }
    let taint =
        |(key, spec): (&String, &String)| Taint::new(key, spec).ok_or(format!("invalid machine node taint {key:?}"));

    // The flag wins over the kubelet's configuration file.
    let from_flag = argument("register-with-taints");
    let from_file = kubelet("/config", "/machine/kubelet/extraConfig")["registerWithTaints"].items();
    let initial_taints = if from_flag.is_empty() {
        from_file.iter().filter_map(|taint| serde_json::from_value(taint.clone()).ok()).collect()
    } else {
        from_flag
            .iter()
            .filter_map(|item| item.split_once(['=', ':']))
            .filter_map(|(k, spec)| Taint::new(k, spec))
            .collect()
    };
    let pair = |item: &String| item.split_once('=').map(|(key, value)| (key.into(), value.into()));

    Ok(Kubelet {
        subnets: node("/nodeIP/validSubnets", "/machine/kubelet/nodeIP/validSubnets").texts(),
        registers: !node("/skipNodeRegistration", "/machine/kubelet/skipNodeRegistration").is_true(),
        registers_with_fqdn: node("/registerWithFQDN", "/machine/kubelet/registerWithFQDN").is_true(),
        initial_labels: argument("node-labels").iter().filter_map(pair).collect(),
        initial_taints,
        labels,
        annotations: node("/annotations", "/machine/nodeAnnotations").text_map(),
        taints: taints.iter().map(taint).collect::<Result<_, _>>()?,
    })
}
