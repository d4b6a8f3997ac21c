//! What served when: every worker's kubelet, every API server, and etcd's quorum.

use std::collections::BTreeSet;

use crate::Lab;
use crate::world::World;

/// Something that a cluster's users rely on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    /// The kubelet of the worker with this hostname.
    Worker(String),
    /// The API server of the control plane with this hostname.
    ApiServer(String),
    /// The quorum of any etcd.
    Quorum,
}

/// A duty that began or ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shift {
    /// Which one.
    pub duty: Duty,
    /// Whether it began.
    pub is_served: bool,
}

/// The duties that were served at the last look, and all shifts so far.
#[derive(Default)]
pub struct Availability(BTreeSet<Duty>, Vec<Shift>);

impl World {
    pub fn record_shifts(&mut self) {
        let of_nodes = self.nodes().filter_map(|(vm, os)| match os.is_control_plane() {
            true => self.api_server(vm).map(|_| Duty::ApiServer(os.hostname().into())),
            false => os.kubelet_is_up().then(|| Duty::Worker(os.hostname().into())),
        });
        let quorum = self.etcds.iter().any(|etcd| etcd.has_quorum()).then_some(Duty::Quorum);
        let now = BTreeSet::from_iter(of_nodes.chain(quorum));
        let Availability(before, shifts) = &mut self.ledger.availability;
        let changed = now.symmetric_difference(before);
        shifts.extend(changed.map(|duty| Shift { duty: duty.clone(), is_served: now.contains(duty) }));
        *before = now;
    }
}

impl Lab {
    /// Every duty that began or ended, oldest first.
    pub fn shifts(&self) -> Vec<Shift> {
        self.sim.read(|world| world.ledger.availability.1.clone())
    }
}
