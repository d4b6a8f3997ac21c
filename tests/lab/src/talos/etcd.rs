//! etcd's membership and quorum, and the VIP that is elected through it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::{Config, Os};
use crate::kubernetes::Registry;
use crate::world::{Cause, World};
use crate::{Lab, Violation};

const TOO_OLD: &str = "invalid downgrade; server version is lower than determined cluster version";
/// Earlier releases keep stale records of members, and send them with each snapshot. 3.6 does not serve on those.
const MENDS_MEMBERSHIP: (u32, u32) = (5, 26);

/// What a node's etcd data says it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// An index into [`World::etcds`].
    pub etcd: usize,
    pub member: u64,
}

/// A node's `etcd` service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Absent,
    /// Without data, looking for a cluster to join.
    Preparing,
    /// Bootstrapped. It has written nothing until this moment.
    Founding(Instant),
    Running(Membership),
    /// Bootstrapped from a snapshot that it could not use, or older than its data.
    Failed,
    /// Stopped until the next boot.
    Finished,
    /// Its member was removed while it kept its data, so it can never start again.
    Removed,
}

pub struct Member {
    pub id: u64,
    pub hostname: String,
    pub address: IpAddr,
    /// For a learner, when it has caught up.
    pub learner_until: Option<Instant>,
    /// Who took it down, while it is down.
    pub down: Option<Cause>,
    /// Its data is gone.
    pub lost: bool,
    /// The minor and the patch of the etcd that it last ran.
    pub release: (u32, u32),
    /// When its last defragmentation ends. It serves nothing until then.
    pub defragmented_at: Option<Instant>,
}

impl Member {
    pub fn is_up(&self) -> bool {
        self.down.is_none()
    }

    pub fn is_defragmenting(&self) -> bool {
        self.defragmented_at.is_some_and(|end| Instant::now() < end)
    }

    pub fn is_learner(&self) -> bool {
        self.learner_until.is_some()
    }
}

pub struct Etcd {
    /// The config of the node that was bootstrapped.
    pub founder: Arc<Config>,
    pub members: Vec<Member>,
    pub leader: Option<u64>,
    pub term: u64,
    /// The minor that its data is written for. It rises with the last member, and never falls.
    pub minor: u32,
    /// Who ended its quorum, while it has none.
    pub outage: Option<Cause>,
    /// The members that have raised the alarm NOSPACE, which every member then lists.
    pub out_of_space: BTreeSet<u64>,
    /// When the lease on the VIP runs out, of a holder that could not give it up.
    pub vip_leased_until: Option<Instant>,
    pub kubernetes: Registry,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("etcdserver: member not found")]
    NotFound,
    #[error("etcdserver: re-configuration failed due to not enough started members")]
    LastVoter,
    #[error("etcdserver: unhealthy cluster")]
    Unhealthy,
    #[error("etcdserver: request timed out")]
    NoQuorum,
    #[error("context deadline exceeded")]
    NotRunning,
}

impl Etcd {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_learner())
    }

    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.voters().filter(|member| member.is_up()).count() > self.voters().count()
    }

    pub fn has_data(&self) -> bool {
        self.members.iter().any(|member| !member.lost)
    }

    pub fn is_for(&self, config: &Config) -> bool {
        self.founder.etcd_ca == config.etcd_ca
    }

    /// Whether a node, which may be a worker, belongs to this etcd's Kubernetes.
    pub fn serves(&self, os: &Os) -> bool {
        os.config.as_ref().is_some_and(|config| config.cluster.token == self.founder.cluster.token)
    }

    /// etcd's own guards on removing a member.
    pub fn check_removal(&self, id: u64) -> Result<(), Refusal> {
        let member = self.member(id).ok_or(Refusal::NotFound)?;
        let others = || self.voters().filter(|other| other.id != id);
        let live_voter = member.is_up() && !member.is_learner();
        if others().count() == 0 {
            Err(Refusal::LastVoter)
        } else if live_voter && 2 * others().filter(|other| other.is_up()).count() <= others().count() {
            Err(Refusal::Unhealthy)
        } else if !self.has_quorum() {
            Err(Refusal::NoQuorum)
        } else {
            Ok(())
        }
    }

    pub fn remove(&mut self, id: u64) -> Result<(), Refusal> {
        self.check_removal(id)?;
        self.members.retain(|member| member.id != id);
        Ok(())
    }

    pub fn hand_over(&mut self, leader: Option<u64>) {
        self.term += u64::from(leader.is_some() && leader != self.leader);
        self.leader = leader;
    }
}

impl Os {
    pub fn membership(&self) -> Option<Membership> {
        if let Service::Running(membership) = self.etcd { Some(membership) } else { None }
    }
}

impl Lab {
    /// Does what `talosctl etcd leave` does, unless etcd refuses.
    pub fn leave_etcd(&self, name: &str) {
        self.by_hand(|world| Ok(world.find(name).map(|vm| world.leave_etcd(vm).ok())));
    }

    /// Clears the alarms of every etcd.
    pub fn disarm_etcd(&self) {
        self.sim.note(|world| world.etcds.iter_mut().for_each(|etcd| etcd.out_of_space.clear()));
    }

    /// The node's etcd raises the alarm NOSPACE. Until that is disarmed, the simulated Kubernetes stores nothing new.
    #[track_caller]
    pub fn fill_etcd(&self, name: &str) {
        self.by_hand(|world| world.fill_etcd(name));
    }
}

impl World {
    pub fn fill_etcd(&mut self, name: &str) -> Result<(), String> {
        let own = self.find(name).and_then(|vm| self.os(vm)?.membership()).ok_or(format!("{name} runs no etcd"))?;
        self.etcds[own.etcd].out_of_space.insert(own.member);
        Ok(())
    }

    /// The etcd that runs on a node, and the node's member.
    pub fn local_etcd(&self, vm: u32) -> Option<(&Etcd, &Member)> {
        let membership = self.os(vm)?.membership()?;
        let etcd = self.etcds.get(membership.etcd)?;
        Some((etcd, etcd.member(membership.member)?))
    }

    /// Talos's health check is a quorum read, which a learner cannot serve.
    pub fn etcd_is_healthy(&self, vm: u32) -> bool {
        self.local_etcd(vm)
            .is_some_and(|(etcd, member)| etcd.has_quorum() && !member.is_learner() && !member.is_defragmenting())
    }

    /// Restarts a node's etcd as a new cluster. Talos looks at nothing but that node, so only the lab objects.
    pub(super) fn bootstrap(&mut self, vm: u32, recovered: Option<Registry>) -> Option<()> {
        let os = self.os(vm)?;
        let config = os.config.as_ref()?;
        let is_founding = |other: &Os| {
            matches!(other.etcd, Service::Founding(_))
                && other.config.as_ref().is_some_and(|c| c.etcd_ca == config.etcd_ca)
        };
        if self.etcds.iter().any(|etcd| etcd.is_for(config) && etcd.has_data())
            || self.nodes().any(|(other, os)| other != vm && is_founding(os))
        {
            self.ledger.violated(Violation::SecondEtcd { node: os.hostname().into() });
        }
        let (due, os) = (Instant::now() + self.beat(), self.os_mut(vm)?);
        (os.etcd, os.recovered) = (Service::Founding(due), recovered);
        Some(())
    }

    /// Bootstraps from the uploaded snapshot. The caller is told nothing of a bad one: the service fails afterwards.
    pub(super) fn recover(&mut self, vm: u32, skip_hash_check: bool) -> Option<()> {
        let snapshot = self.system_mut(vm)?.snapshot.as_deref().ok_or("no snapshot was uploaded".to_owned());
        match snapshot.and_then(|snapshot| Registry::restore(snapshot, skip_hash_check)) {
            Ok(registry) => {
                self.system_mut(vm)?.snapshot = None;
                self.bootstrap(vm, Some(registry))
            }
            Err(why) => {
                self.print(vm, format!("error recovering from the snapshot: {why}"));
                self.os_mut(vm).map(|os| os.etcd = Service::Failed)
            }
        }
    }

    pub(super) fn advance_etcd(&mut self, vm: u32, now: Instant) -> Option<()> {
        let os = self.os(vm)?;
        let config = os.config.clone()?;
        match os.etcd {
            Service::Founding(at) if now >= at => {
                os.advertised(&config.etcd_subnets)?;
                let kubernetes = self.os_mut(vm)?.recovered.take().unwrap_or_default();
                self.etcds.push(Etcd {
                    founder: config,
                    members: Vec::new(),
                    leader: None,
                    term: 1,
                    minor: 0,
                    outage: None,
                    out_of_space: BTreeSet::new(),
                    vip_leased_until: None,
                    kubernetes,
                });
                self.add_member(vm, self.etcds.len() - 1, None)
            }
            Service::Preparing => {
                let hostname = os.hostname().to_owned();
                let index = self.etcds.iter().position(|etcd| etcd.is_for(&config) && etcd.has_quorum())?;
                let etcd = &mut self.etcds[index];
                if let Some(namesake) = etcd.members.iter().find(|member| member.hostname == hostname) {
                    etcd.remove(namesake.id).ok()?;
                }
                // etcd takes one learner at a time, and none while a voter is down.
                etcd.members.iter().all(|member| member.is_up() && !member.is_learner()).then_some(())?;
                self.add_member(vm, index, Some(now + self.beat()))
            }
            Service::Running(membership) => {
                let advertised = os.advertised(&config.etcd_subnets);
                let etcd = self.etcds.get_mut(membership.etcd).filter(|etcd| etcd.has_quorum())?;
                let member = etcd.members.iter_mut().find(|member| member.id == membership.member && member.is_up())?;
                // A member with a new address corrects its peer URL once it is healthy.
                member.address = advertised.unwrap_or(member.address);
                member.learner_until.take_if(|until| now >= *until).map(drop)
            }
            _ => None,
        }
    }

    fn add_member(&mut self, vm: u32, etcd: usize, learner_until: Option<Instant>) -> Option<()> {
        let os = self.os(vm)?;
        let (hostname, address) = (os.hostname().to_owned(), os.advertised(&os.config.as_ref()?.etcd_subnets)?);
        if self.etcds[etcd].members.iter().any(|member| member.address == address) {
            self.print(vm, "error adding member: etcdserver: Peer URLs already exists");
            return None;
        }
        let (membership, release) = (Membership { etcd, member: fastrand::u64(1..) }, os.etcd_release());
        if release.0 < self.etcds[etcd].minor {
            return self.fail_etcd(vm, TOO_OLD);
        }
        self.system_mut(vm)?.etcd = Some(membership);
        self.os_mut(vm)?.etcd = Service::Running(membership);
        let member = Member {
            id: membership.member,
            hostname,
            address,
            learner_until,
            down: None,
            lost: false,
            release,
            defragmented_at: None,
        };
        self.etcds[etcd].members.push(member);
        Some(())
    }

    /// Starts a node's etcd on the data that it has.
    pub(super) fn restart_etcd(&mut self, vm: u32, membership: Membership) -> Option<()> {
        let os = self.os(vm)?;
        let (release, subnets) = (os.etcd_release(), &os.config.as_ref()?.etcd_subnets);
        if os.advertised(subnets).is_none() {
            return self.fail_etcd(vm, "no suitable advertised address found for etcd");
        }
        let etcd = self.etcds.get_mut(membership.etcd)?;
        let has_stale_records = etcd.members.iter().any(|member| ((5, 0)..MENDS_MEMBERSHIP).contains(&member.release));
        let member = etcd.members.iter_mut().find(|member| member.id == membership.member);
        if release.0 < etcd.minor {
            return self.fail_etcd(vm, TOO_OLD);
        } else if etcd.minor > 0 && release.0 > etcd.minor + 1 {
            return self.fail_etcd(vm, "incompatible with current running cluster");
        } else if release.0 > 5 && has_stale_records {
            return self.fail_etcd(vm, "etcdserver: rpc not supported for learner");
        }
        member.into_iter().for_each(|member| member.release = release);
        self.os_mut(vm).map(|os| os.etcd = Service::Running(membership))
    }

    fn fail_etcd(&mut self, vm: u32, why: &str) -> Option<()> {
        self.print(vm, format!("etcd: {why}"));
        self.os_mut(vm).map(|os| os.etcd = Service::Failed)
    }

    /// Removes the node's member, stops its etcd and deletes the data.
    pub(super) fn leave_etcd(&mut self, vm: u32) -> Result<(), Refusal> {
        let membership = self.os(vm).and_then(Os::membership).ok_or(Refusal::NotRunning)?;
        self.etcds[membership.etcd].remove(membership.member)?;
        if let Some(system) = self.system_mut(vm) {
            system.etcd = None;
        }
        if let Some(os) = self.os_mut(vm) {
            (os.etcd, os.api_server_at) = (Service::Finished, None);
        }
        Ok(())
    }

    /// Notes which members are down, blaming `cause` for those that were not, and withdraws what depended on them.
    pub fn take_attendance(&mut self, index: usize, cause: Cause) {
        let lease_ends = Instant::now() + 8 * self.beat();
        let etcd = &mut self.etcds[index];
        let mut present = Vec::new();
        for os in self.guests.values_mut().filter_map(|guest| guest.os_mut()) {
            // A holder resigns through its own member, so one that has none leaves its lease to run out.
            let is_outside = etcd.members.iter().all(|member| member.hostname != os.hostname());
            if !os.held_vips.is_empty() && is_outside && etcd.has_data() && etcd.serves(os) {
                etcd.vip_leased_until = Some(lease_ends);
                self.ledger.vip_lapses.extend((cause == Cause::Api).then(|| os.hostname().to_owned()));
            }
            match os.membership() {
                Some(own) if own.etcd != index => {}
                Some(own) if etcd.member(own.member).is_some() => present.push(own.member),
                Some(_) => (os.etcd, os.api_server_at, os.held_vips) = (Service::Removed, None, Vec::new()),
                None if etcd.serves(os) && etcd.has_data() => os.held_vips.clear(),
                None => {}
            }
        }
        for member in &mut etcd.members {
            let serves = present.contains(&member.id) && !member.is_defragmenting();
            member.down = if serves { None } else { member.down.or(Some(cause)) };
        }
        if !etcd.has_quorum() {
            etcd.leader = None;
            let nodes = self.guests.values_mut().filter_map(|guest| guest.os_mut());
            nodes.filter(|os| os.membership().is_some_and(|own| own.etcd == index)).for_each(|os| os.held_vips.clear());
        }
    }

    /// Fills the two offices that need a quorum: the leader's and the VIP holder's.
    pub fn elect(&mut self, index: usize) {
        let etcd = &mut self.etcds[index];
        if !etcd.has_quorum() {
            return;
        }
        etcd.minor = etcd.members.iter().map(|member| member.release.0).min().unwrap_or_default().max(etcd.minor);
        let candidates: Vec<_> = etcd.voters().filter(|member| member.is_up()).map(|member| member.id).collect();
        if !etcd.leader.is_some_and(|leader| candidates.contains(&leader)) {
            etcd.hand_over(candidates.first().copied());
        }
        if etcd.vip_leased_until.is_some_and(|until| Instant::now() < until) {
            return;
        }

        let nodes = self.guests.values_mut().filter_map(|guest| guest.os_mut());
        let members = nodes.filter(|os| os.membership().is_some_and(|own| own.etcd == index));
        // A member that pauses to defragment keeps its lease on the VIP.
        let (mut voters, paused): (Vec<_>, Vec<_>) =
            members.partition(|os| os.membership().is_some_and(|own| candidates.contains(&own.member)));
        // A holder that lets go because its API server restarts queues behind the others.
        voters.sort_by_key(|os| !os.api_server_is_up());
        for candidate in 0..voters.len() {
            for vip in voters[candidate].vips() {
                if voters.iter().chain(&paused).all(|os| !os.held_vips.contains(&vip)) {
                    voters[candidate].held_vips.push(vip);
                }
            }
        }
    }
}
