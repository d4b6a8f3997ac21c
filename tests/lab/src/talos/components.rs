//! The kubelet and the static pods: each follows the active config, late and with a restart.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

use super::config::Documents;
use super::{Os, Version};
use crate::Event;
use crate::world::World;
use crate::yaml::Loose;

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
    pub settings: Value,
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
        Some((component, Launch { image, version, settings: settings.clone() }))
    });
    launches.collect()
}

/// A launch with the version of the COSI resource that holds it. That counts from 1 in every boot.
#[derive(Clone)]
pub struct Revision {
    pub launch: Launch,
    pub number: u64,
}

pub struct Process {
    pub wanted: Revision,
    pub running: Revision,
    /// Until then the old process runs on and reads as healthy.
    replace_at: Option<Instant>,
    ready_at: Instant,
}

impl Os {
    pub fn running(&self, component: Component) -> Option<&Revision> {
        self.processes.get(&component).map(|process| &process.running)
    }

    pub fn kubelet_is_up(&self) -> bool {
        self.processes.get(&Component::Kubelet).is_some_and(|kubelet| kubelet.ready_at <= Instant::now())
    }
}

impl World {
    /// The control-plane pods that a node's kubelet has started, each with whether it is Ready.
    pub fn static_pods(&self, vm: u32) -> Vec<(Component, &Revision, bool)> {
        let Some(os) = self.os(vm) else { return Vec::new() };
        let pods = os.processes.iter().filter(|&(&component, _)| component != Component::Kubelet);
        let pods = pods.filter(|_| os.api_server_at.is_some()).map(|(&component, process)| {
            let ready = match component {
                Component::ApiServer => self.api_server(vm).is_some() && self.etcd_is_healthy(vm),
                _ => process.ready_at <= Instant::now(),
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
                let first = Revision { launch: launch.clone(), number };
                Process { wanted: first.clone(), running: first, replace_at: None, ready_at: now }
            });
            if process.wanted.launch != *launch {
                process.wanted = Revision { launch: launch.clone(), number: process.wanted.number + 1 };
                process.replace_at = process.replace_at.or(Some(now + 2 * beat));
            }
            if process.replace_at.take_if(|at| now >= *at).is_none() {
                continue;
            }
            (process.running, process.ready_at) = (process.wanted.clone(), now + 2 * beat);
            started.push((component, launch.version));
            match component {
                Component::ApiServer => {
                    (os.api_server_at, os.holds_vip) = (os.api_server_at.and(Some(process.ready_at)), false);
                }
                Component::Kubelet => os.kubelet = None,
                Component::ControllerManager | Component::Scheduler => {}
            }
        }
        for (component, version) in started {
            let last = self.ledger.versions.insert((self.node_name(vm), component), version);
            if last.is_some_and(|last| last != version) {
                self.record(vm, |node| Event::ComponentVersion { node, component, version: version.to_string() });
            }
        }
        Some(())
    }
}
