//! One reading of a cluster's etcd.

pub mod bootstrap;
pub mod removal;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::lifecycle::spec::short_name;
use crate::talos::api::EtcdMember;

/// What one control plane says about its etcd.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// Proxmox says that its VM is off.
    Stopped,
    /// It does not say, for this reason. That is never taken for "no data" or for "down".
    Unknown(String),
    /// It answers, and has no etcd data.
    Empty,
    /// The same, but it has left etcd, and tries to join again only at its next boot.
    Left,
    /// It has data, but its member does not work.
    Ailing,
    /// Its member follows a leader.
    Healthy,
}

impl Condition {
    pub fn has_data(&self) -> bool {
        matches!(self, Self::Ailing | Self::Healthy)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty | Self::Left)
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Stopped => "its VM is off",
            Self::Unknown(reason) => reason,
            Self::Empty => "it has not joined etcd",
            Self::Left => "it has left etcd",
            Self::Ailing => "its etcd is not healthy",
            Self::Healthy => "it is healthy",
        })
    }
}

/// A machine that runs, or should run, a member of etcd.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub address: Option<IpAddr>,
    /// A member can also run on a machine that we did not make.
    pub has_vm: bool,
    /// A change of ours may take it down at any moment, however well it looks.
    pub is_mid_step: bool,
    pub condition: Condition,
}

/// A cluster's control planes and etcd's own list of members.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    /// By hostname.
    pub machines: BTreeMap<String, Machine>,
    /// As a healthy member lists them; `None` when there is none, and so no quorum that we can see.
    pub members: Option<Vec<EtcdMember>>,
    /// Whether every VM's marker was read, so that a machine without a VM is proven to have none.
    pub complete: bool,
    /// Under any of these it has quorum and takes no writes.
    pub alarms: BTreeSet<String>,
}

impl Etcd {
    /// The machine of a member. Talos names members by the short hostname, and not at all until they have started.
    pub fn machine_of(&self, member: &EtcdMember) -> Option<(&str, &Machine)> {
        let mut machines = self.machines.iter().map(|(hostname, machine)| (hostname.as_str(), machine));
        let by_name = machines.clone().find(|(hostname, _)| is_named(member, hostname));
        by_name
            .or_else(|| machines.find(|(_, machine)| machine.address.is_some_and(|at| member.addresses.contains(&at))))
    }

    pub fn member(&self, hostname: &str) -> Option<&EtcdMember> {
        let runs_there = |member: &&EtcdMember| {
            self.machine_of(member).map_or(is_named(member, hostname), |(name, _)| name == hostname)
        };
        self.members.iter().flatten().find(runs_there)
    }

    pub fn voters(&self) -> impl Iterator<Item = &EtcdMember> {
        self.members.iter().flatten().filter(|member| !member.is_learner)
    }

    pub fn is_healthy(&self, member: &EtcdMember) -> bool {
        self.machine_of(member).is_some_and(|(_, machine)| machine.condition == Condition::Healthy)
    }

    /// Whether the restart of any control plane is an outage.
    pub fn is_fragile(&self) -> bool {
        3 > if self.members.is_some() { self.voters().count() } else { self.machines.len() }
    }

    /// The condition of a control plane that etcd is known not to have.
    pub fn outsider(&self, hostname: &str) -> Option<&Condition> {
        let is_outside = self.members.is_some() && self.member(hostname).is_none();
        self.machines.get(hostname).filter(|_| is_outside).map(|machine| &machine.condition)
    }

    /// Whether a control plane is no member, and cannot become one as long as it runs.
    pub fn is_shut_out(&self, hostname: &str) -> bool {
        matches!(self.outsider(hostname), Some(Condition::Left | Condition::Ailing))
    }

    /// A control plane that runs and has no vote yet.
    pub fn candidate(&self) -> Option<&str> {
        let running =
            self.machines.iter().filter(|(_, machine)| machine.has_vm && machine.condition != Condition::Stopped);
        running.map(|(name, _)| name.as_str()).find(|name| self.member(name).is_none_or(|member| member.is_learner))
    }

    /// Members whose VM is proven absent, and at whose address nothing answers either.
    pub fn members_without_vm(&self) -> impl Iterator<Item = &EtcdMember> {
        let is_gone = |machine: &Machine| !machine.has_vm && matches!(machine.condition, Condition::Unknown(_));
        let members = self.members.iter().flatten().filter(|_| self.complete);
        members.filter(move |member| self.machine_of(member).is_none_or(|(_, machine)| is_gone(machine)))
    }

    /// What keeps a control plane that is joining from being a healthy voter; `None` once it is one.
    pub fn lag(&self, hostname: &str) -> Option<String> {
        match self.member(hostname) {
            Some(member) if member.is_learner => Some(format!("{hostname} is still a learner")),
            Some(member) if self.is_healthy(member) => None,
            _ => Some(self.summary()),
        }
    }

    /// Each machine with its condition, for a message.
    pub fn summary(&self) -> String {
        self.machines
            .iter()
            .map(|(hostname, machine)| format!("{hostname}: {}", machine.condition))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn is_named(member: &EtcdMember, hostname: &str) -> bool {
    member.hostname == hostname || member.hostname == short_name(hostname)
}

#[cfg(test)]
impl Etcd {
    /// Machines `cp-1`, `cp-2` and so on, a letter each: `H`ealthy, `A`iling, `S`topped and `U`nknown voters, `G`hosts,
    /// `L`earners, and `E`mpty, `l`eft or `u`nknown machines that are no members. A `-` is nothing.
    pub fn sketch(letters: &str) -> Self {
        let mut etcd = Self { complete: true, ..Self::default() };
        let mut members = Vec::new();
        for (letter, id) in letters.chars().zip(1..).filter(|(letter, _)| *letter != '-') {
            let condition = match letter {
                'H' => Condition::Healthy,
                'A' | 'L' => Condition::Ailing,
                'S' => Condition::Stopped,
                'E' => Condition::Empty,
                'l' => Condition::Left,
                _ => Condition::Unknown("it does not answer".into()),
            };
            let hostname = format!("cp-{id}");
            etcd.machines.insert(
                hostname.clone(),
                Machine { address: None, has_vm: letter != 'G', is_mid_step: false, condition },
            );
            if !"Elu".contains(letter) {
                members.push(EtcdMember { id, hostname, addresses: vec![], is_learner: letter == 'L' });
            }
        }
        Self { members: letters.contains('H').then_some(members), ..etcd }
    }
}
