//! A configured node's services: when each comes up, and what the node says of its own health.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::etcd::Service;
use super::guest::{Certification, Event, Happening};
use super::{Api, Config, Os, Stage};

use crate::world::World;

pub struct ServiceStatus {
    pub id: &'static str,
    pub state: &'static str,
    /// Absent for a service that is not running or has no health check.
    pub healthy: Option<bool>,
}

impl ServiceStatus {
    fn is_up(&self) -> bool {
        self.state == "Running" && self.healthy != Some(false)
    }
}

impl World {
    pub(super) fn start_services(&mut self, vm: u32) -> Option<()> {
        let data = self.system(vm)?.etcd;
        let os = self.os_mut(vm)?;
        os.services_up = true;
        if os.is_control_plane() {
            os.etcd = Service::Preparing;
            self.restart_etcd(vm, data?)?;
        }
        Some(())
    }

    pub(super) fn advance_services(&mut self, vm: u32, now: Instant) -> Option<()> {
        if let Some(certification) = self.certification(self.os(vm)?) {
            self.os_mut(vm)?.api = Api::Secured(certification);
        }
        self.advance_etcd(vm, now);
        self.advance_components(vm, now);
        self.certify_kubelet(vm);

        let api_server_at = self.etcd_is_healthy(vm).then(|| now + self.pod_delay(vm));
        let booted = self.os(vm)?.services_up && self.services(vm).iter().all(ServiceStatus::is_up);
        let os = self.os_mut(vm)?;
        os.api_server_at = os.api_server_at.or(api_server_at);
        os.reports_pods |= os.api_server_at.is_some_and(|at| at <= now);
        if booted && os.stage == Stage::Booting {
            os.stage = Stage::Running;
        }

        let ready = self.unmet_conditions(vm).is_empty();
        if ready && self.os(vm).is_some_and(|os| os.stage == Stage::Running && os.installing_until.is_none()) {
            self.system_mut(vm)?.on_trial = false;
        }
        let os = self.os_mut(vm)?;
        let announced = os.events.iter().rev().find_map(|event| match event.what {
            Happening::Status { stage, ready } => Some((stage, ready)),
            _ => None,
        });
        if announced != Some((os.stage, ready)) {
            os.events.push(Event { what: Happening::Status { stage: os.stage, ready }, actor: String::new() });
        }
        Some(())
    }

    /// The certificate that apid can get now, if it needs one.
    fn certification(&self, os: &Os) -> Option<Certification> {
        let config = os.config.as_ref()?;
        let waits_for_install = os.disk.is_none() && os.version().minor <= 12;
        if waits_for_install || matches!(&os.api, Api::Secured(has) if has.asked_with == config.os_cas) {
            return None;
        }
        let source = if config.control_plane { config } else { self.trustd_for(config)? };
        let (client_cas, asked_with) = (source.os_cas.clone(), config.os_cas.clone());
        Some(Certification { authority: source.os_authority.clone()?, client_cas, asked_with })
    }

    /// A worker finds trustd at the endpoint's address, which for a VIP exists only with quorum. A name is taken for
    /// a load balancer that forwards Kubernetes alone, so it leads to a control plane once an API server runs.
    fn trustd_for(&self, worker: &Config) -> Option<&Arc<Config>> {
        let endpoint = worker.cluster.endpoint_host.parse::<IpAddr>();
        self.nodes().find_map(|(vm, os)| {
            let config = os.config.as_ref().filter(|config| os.services_up && config.token == worker.token)?;
            let found = match endpoint {
                Ok(endpoint) => os.addresses().any(|address| address.addr() == endpoint),
                Err(_) => self.api_server(vm).is_some(),
            };
            (found && worker.os_cas.contains(&config.os_authority.as_ref()?.certificate)).then_some(config)
        })
    }

    pub(super) fn services(&self, vm: u32) -> Vec<ServiceStatus> {
        let Some(os) = self.os(vm) else { return Vec::new() };
        let checked = |id, running: bool| ServiceStatus {
            id,
            state: if running { "Running" } else { "Waiting" },
            healthy: running.then_some(true),
        };
        let mut services = vec![checked("apid", !matches!(os.api, Api::Closed))];
        services.extend(["containerd", "machined", "udevd"].map(|id| checked(id, true)));
        if os.image.has_guest_agent() {
            services.push(ServiceStatus { healthy: None, ..checked("ext-qemu-guest-agent", os.has_agent_port) });
        }
        if os.services_up {
            services.extend([checked("cri", true), checked("kubelet", os.kubelet_is_up())]);
            services.extend(os.is_control_plane().then(|| checked("trustd", true)));
        }
        let etcd = match os.etcd {
            Service::Absent => None,
            Service::Preparing | Service::Founding(_) => Some(("Preparing", None)),
            Service::Running(_) => Some(("Running", Some(self.etcd_is_healthy(vm)))),
            Service::Finished => Some(("Finished", None)),
            Service::Failed => Some(("Failed", None)),
            Service::Removed => Some(("Waiting", None)),
        };
        services.extend(etcd.map(|(state, healthy)| ServiceStatus { id: "etcd", state, healthy }));
        services.sort_by_key(|service| service.id);
        services
    }

    /// Names and reasons. They are looked at in two stages only, so in all others a node calls itself ready.
    pub fn unmet_conditions(&self, vm: u32) -> Vec<(&'static str, String)> {
        let Some(os) = self.os(vm).filter(|os| matches!(os.stage, Stage::Booting | Stage::Running)) else {
            return Vec::new();
        };
        let mut unmet = Vec::new();
        let required = |service: &&ServiceStatus| !service.id.starts_with("ext-") && !service.is_up();
        match self.services(vm).iter().find(required) {
            _ if !os.services_up => unmet.push(("services", "kubelet not running".into())),
            Some(service) => unmet.push(("services", format!("{} not healthy", service.id))),
            None => {}
        }
        if let Some((component, ..)) = self.static_pods(vm).into_iter().find(|(_, _, ready)| !ready) {
            unmet.push(("staticPods", format!("kube-system/{} not ready", component.name())));
        }
        if self.kubernetes_node(vm).is_some_and(|node| !node.is_ready()) {
            unmet.push(("nodeReady", format!("node {:?} is not ready", os.nodename())));
        }
        unmet
    }
}
