//! The kubelet and the static pods: each follows the active config, late and with a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::config::{Cluster, Config, Documents};
use super::{Os, Version};
use crate::world::{Quirk, World};
use crate::yaml::Loose;
use crate::{Event, Lab, Violation};

/// The lab knows no component's flags, so this one stands for all that a component exits on.
const UNKNOWN_FLAG: &str = "no-such-flag";

/// A part of Kubernetes that a node's config gives a version of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    /// kube-apiserver.
    ApiServer,
    /// kube-controller-manager.
    ControllerManager,
    /// kube-scheduler.
    Scheduler,
    /// The kubelet.
    Kubelet,
}

impl Component {
    /// The name of its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
        }
    }
}

/// What a config asks of a component. Any difference restarts it.
#[derive(Clone, PartialEq)]
pub struct Launch {
    pub image: String,
    pub version: Version,
    settings: Value,
    /// What the API server reads from files of their own: its admission and audit settings.
    files: Value,
    /// The further names in its certificate, and the CAs that it is given.
    secrets: Value,
}

impl Launch {
    /// The flags that a config adds to a component's own, which the lab does not have. A list repeats its flag.
    pub fn extra_flags(&self) -> Vec<String> {
        let flags = self.settings["extraArgs"].entries().flat_map(|(name, value)| {
            let values = if value.is_array() { value.texts() } else { vec![value.text().unwrap_or_default()] };
            values.into_iter().map(move |value| format!("--{name}={value}"))
        });
        flags.collect()
    }

    pub fn crashes(&self) -> bool {
        !self.settings["extraArgs"][UNKNOWN_FLAG].is_null()
    }
}

/// The components that a config enables.
pub fn launches(documents: &Documents, control_plane: bool, talos: Version) -> BTreeMap<Component, Launch> {
    let places = [
        (Component::ApiServer, "KubeAPIServerConfig", "cluster", "apiServer"),
        (Component::ControllerManager, "KubeControllerManagerConfig", "cluster", "controllerManager"),
        (Component::Scheduler, "KubeSchedulerConfig", "cluster", "scheduler"),
        (Component::Kubelet, "KubeletConfig", "machine", "kubelet"),
    ];
    let launches = places.into_iter().filter_map(|(component, kind, section, key)| {
        let settings =
            documents.get(kind).as_object().map_or(&documents.v1alpha1[section][key], |_| documents.get(kind));
        let disabled =
            settings["enabled"] == false || documents.legacy("/machine/controlPlane")[key]["disabled"].is_true();
        let registry = match component {
            Component::Kubelet => "ghcr.io/siderolabs",
            _ if control_plane && !disabled => "registry.k8s.io",
            _ => return None,
        };
        let image = settings["image"].text();
        let version = image.as_deref().and_then(Version::of_image).unwrap_or(talos.default_kubernetes());
        let image = image.unwrap_or_else(|| format!("{registry}/{}:{version}", component.name()));
        let mut settings = settings.clone();
        let mut take = |keys: [&str; 2]| json!(keys.map(|key| settings.as_object_mut()?.remove(key)));
        let (files, secrets) = (take(["admissionControl", "auditPolicy"]), take(["certSANs", "certExtraSANs"]));
        let is_file = |document: &&Value| {
            let kinds = ["KubeAdmissionControlConfig", "KubeAuditPolicyConfig"];
            component == Component::ApiServer && kinds.iter().any(|kind| document["kind"] == *kind)
        };
        let files = documents.others.iter().filter(is_file).cloned().chain([files]).collect();
        let cas = ["/cluster/ca", "/cluster/acceptedCAs"].map(|pointer| documents.legacy(pointer));
        let endpoint = documents.either("KubeClusterConfig", "/endpoint", "/cluster/controlPlane/endpoint");
        let tokens = (component == Component::ApiServer).then(|| [endpoint, documents.get("KubeServiceAccountConfig")]);
        let secrets = json!([secrets, cas, documents.get("KubeAPIServerCAConfig"), tokens]);
        Some((component, Launch { image, version, settings, files, secrets }))
    });
    launches.collect()
}

/// A launch with the versions of the COSI resources that hold its settings, its files and its secrets. They count from
/// 1 in every boot.
#[derive(Clone)]
pub struct Revision {
    pub launch: Launch,
    pub number: u64,
    files: u64,
    secrets: u64,
}

impl Revision {
    fn followed_by(&self, next: &Launch) -> Self {
        let Self { launch, number, files, secrets } = self;
        Self {
            launch: next.clone(),
            number: number + u64::from((&launch.image, &launch.settings) != (&next.image, &next.settings)),
            files: files + u64::from(launch.files != next.files),
            secrets: secrets + u64::from(launch.secrets != next.secrets),
        }
    }

    /// Those of a static pod that runs it.
    pub fn annotations(&self, component: Component) -> BTreeMap<String, String> {
        let files = (component == Component::ApiServer).then_some(("config-file", self.files));
        let versions = [("config", self.number), ("secrets", self.secrets)].into_iter().chain(files);
        versions.map(|(what, version)| (format!("talos.dev/{what}-version"), version.to_string())).collect()
    }
}

pub struct Process {
    pub wanted: Revision,
    pub running: Revision,
    /// What it was started with.
    pub config: Arc<Config>,
    /// Until then the old process runs on and reads as healthy.
    replace_at: Option<Instant>,
    ready_at: Instant,
    pub started: SystemTime,
}

impl Process {
    fn is_ready(&self) -> bool {
        self.ready_at <= Instant::now() && !self.running.launch.crashes()
    }
}

impl Lab {
    /// After each boot, the node's static pods start and are reported only two seconds after its etcd is healthy.
    pub fn delay_static_pods(&self, name: &str) {
        self.give(name, Quirk::LatePods);
    }
}

impl Os {
    pub fn running(&self, component: Component) -> Option<&Revision> {
        self.processes.get(&component).map(|process| &process.running)
    }

    /// What a component that runs knows of its cluster.
    pub fn view_of(&self, component: Component) -> Option<&Cluster> {
        self.processes.get(&component).map(|process| &process.config.cluster)
    }

    pub fn kubelet_is_up(&self) -> bool {
        self.processes.get(&Component::Kubelet).is_some_and(Process::is_ready)
    }

    /// Whether its kube-apiserver listens, if it has an etcd.
    pub fn api_server_is_up(&self) -> bool {
        self.api_server_at.is_some_and(|at| at <= Instant::now())
            && self.running(Component::ApiServer).is_none_or(|running| !running.launch.crashes())
    }
}

impl World {
    /// From a healthy etcd to the first report of the static pods.
    pub(super) fn pod_delay(&self, vm: u32) -> Duration {
        if self.has_quirk(vm, Quirk::LatePods) { Duration::from_secs(2) } else { 2 * self.beat() }
    }

    /// The control-plane pods that a node's kubelet has reported, each with whether it is Ready.
    pub fn static_pods(&self, vm: u32) -> Vec<(Component, &Revision, bool)> {
        let Some(os) = self.os(vm) else { return Vec::new() };
        let pods = os.processes.iter().filter(|&(&component, _)| component != Component::Kubelet);
        let pods = pods.filter(|_| os.api_server_at.is_some() && os.reports_pods).map(|(&component, process)| {
            let ready = match component {
                Component::ApiServer => self.api_server(vm).is_some() && self.etcd_is_healthy(vm),
                _ => process.is_ready(),
            };
            (component, &process.running, ready)
        });
        pods.collect()
    }

    /// Brings the processes one step nearer to the active config.
    pub(super) fn advance_components(&mut self, vm: u32, now: Instant) -> Option<()> {
        let beat = self.beat();
        let os = self.os_mut(vm).filter(|os| os.services_up)?;
        let config = os.config.clone()?;
        for component in [Component::ControllerManager, Component::Scheduler] {
            if config.control_plane && !config.launches.contains_key(&component) {
                let last = os.processes.get(&component).map_or(0, |process| process.wanted.number);
                os.disabled.entry(component).or_insert(last + 1);
            }
        }
        os.processes.retain(|component, _| config.launches.contains_key(component));
        let mut started = Vec::new();
        for (&component, launch) in &config.launches {
            let process = os.processes.entry(component).or_insert_with(|| {
                started.push((component, launch.version));
                let number = os.disabled.remove(&component).unwrap_or_default() + 1;
                let first = Revision { launch: launch.clone(), number, files: 1, secrets: 1 };
                Process {
                    wanted: first.clone(),
                    running: first,
                    config: config.clone(),
                    replace_at: None,
                    ready_at: now,
                    started: SystemTime::now(),
                }
            });
            if process.wanted.launch != *launch {
                process.wanted = process.wanted.followed_by(launch);
                process.replace_at = process.replace_at.or(Some(now + 2 * beat));
            }
            if process.replace_at.take_if(|at| now >= *at).is_none() {
                continue;
            }
            (process.running, process.ready_at) = (process.wanted.clone(), now + 2 * beat);
            (process.started, process.config) = (SystemTime::now(), config.clone());
            started.push((component, launch.version));
            match component {
                Component::ApiServer => {
                    (os.api_server_at, os.held_vips) = (os.api_server_at.and(Some(process.ready_at)), Vec::new());
                }
                Component::Kubelet => os.kubelet = None,
                Component::ControllerManager | Component::Scheduler => {}
            }
        }
        for (component, version) in started {
            let last = self.ledger.versions.insert((self.node_name(vm), component), version);
            if component == Component::ApiServer
                && last.is_some_and(|last| last.minor + 1 < version.minor)
                && !self.ledger.set_by_hand.contains(&(vm, component, version))
                && self.os(vm).is_some_and(|os| os.membership().is_some())
            {
                self.ledger.violated(Violation::SkippedMinor { node: self.node_name(vm) });
            }
            if last.is_some_and(|last| last != version) {
                self.record(vm, |node| Event::ComponentVersion { node, component, version: version.to_string() });
            }
        }
        Some(())
    }
}
