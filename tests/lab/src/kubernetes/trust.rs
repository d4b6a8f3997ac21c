//! Whether kubelets, pods and API servers accept each other's certificates, and find each other.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::Component;
use crate::talos::{Cluster, Os};
use crate::world::World;

impl World {
    /// The API servers that run, each with its etcd, its node and what it was started with.
    fn api_servers(&self) -> impl Iterator<Item = (usize, &Os, &Cluster)> {
        self.nodes().filter_map(|(vm, os)| Some((self.api_server(vm)?, os, os.view_of(Component::ApiServer)?)))
    }

    /// Those of a node's cluster.
    fn api_servers_of<'a>(&'a self, node: &'a Os) -> impl Iterator<Item = (&'a Os, &'a Cluster)> {
        self.api_servers().filter(|(at, ..)| self.etcds[*at].serves(node)).map(|(_, os, server)| (os, server))
    }

    /// A kubelet keeps its client certificate for as long as it accepts the CA of that, and then asks for another.
    pub fn certify_kubelet(&mut self, vm: u32) -> Option<()> {
        let os = self.os(vm)?;
        let accepted = &os.view_of(Component::Kubelet)?.cas;
        let kept = self.system(vm)?.kubelet_ca.clone().filter(|ca| accepted.contains(ca));
        let issuing =
            self.api_servers_of(os).map(|(_, server)| &server.cas[0]).find(|ca| accepted.contains(ca)).cloned();
        self.system_mut(vm)?.kubelet_ca = kept.or(issuing.clone());
        let os = self.os_mut(vm)?;
        os.pods_ca = os.pods_ca.take().or(issuing);
        Some(())
    }

    pub fn pods_trust_api(&self, vm: u32) -> bool {
        self.os(vm)
            .is_some_and(|os| self.api_servers_of(os).all(|(_, server)| os.pods_ca.as_ref() == server.cas.first()))
    }

    /// The nodes of this etcd's cluster whose kubelet and every API server refuse each other.
    pub fn shut_out(&self, etcd: usize) -> BTreeSet<u32> {
        let servers = Vec::from_iter(self.api_servers().filter(|(at, ..)| *at == etcd).map(|(.., server)| server));
        let is_shut_out = |(vm, os): &(u32, &Os)| {
            let certified_by = self.system(*vm).and_then(|system| system.kubelet_ca.as_ref());
            let talks_to = |server: &&Cluster| {
                os.view_of(Component::Kubelet).is_none_or(|own| own.cas.contains(&server.cas[0]))
                    && certified_by.is_none_or(|ca| server.cas.contains(ca))
            };
            !servers.iter().any(talks_to)
        };
        self.nodes().filter(is_shut_out).map(|(vm, _)| vm).collect()
    }

    pub fn audit_trust(&mut self) {
        let all = Vec::from_iter(self.api_servers());
        let workers = self.nodes().filter(|(_, os)| !os.is_control_plane() && os.kubelet.is_some());
        let fault = |(vm, os): (u32, &Os)| {
            let own = all.iter().filter(|(at, ..)| self.etcds[*at].serves(os)).map(|&(_, host, server)| (host, server));
            Some(format!("{}: {}", os.hostname(), self.cut_off(vm, os, &Vec::from_iter(own))?))
        };
        let faults = Vec::from_iter(workers.filter_map(fault));
        self.ledger.cut_off.extend(faults);
    }

    fn cut_off(&self, vm: u32, os: &Os, servers: &[(&Os, &Cluster)]) -> Option<&'static str> {
        let own = os.view_of(Component::Kubelet)?;
        let (certified_by, endpoint) =
            (&self.system(vm)?.kubelet_ca, os.config.as_ref()?.cluster.endpoint_host.parse());
        let is_at = |server: &Os, address: IpAddr| {
            server.vips().contains(&address) || server.own_addresses().any(|own| own.addr() == address)
        };
        if servers.iter().any(|(_, server)| !own.cas.contains(&server.cas[0])) {
            Some("it does not accept the CA of an API server")
        } else if servers.iter().any(|(_, server)| certified_by.as_ref().is_some_and(|ca| !server.cas.contains(ca))) {
            Some("an API server does not accept its certificate")
        } else {
            let is_lost = endpoint.is_ok_and(|address| servers.iter().all(|(server, _)| !is_at(server, address)));
            (is_lost && !servers.is_empty()).then_some("no API server has the address of its endpoint")
        }
    }
}
