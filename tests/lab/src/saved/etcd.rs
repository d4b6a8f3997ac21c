//! An etcd's members, and the Nodes in it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::control::Outcome;
use crate::kubernetes::{Node, Registry};
use crate::talos::{Etcd, Member};
use crate::world::{Cause, World};

#[derive(Serialize, Deserialize)]
pub struct SavedEtcd {
    members: Vec<SavedMember>,
    /// As the API of Kubernetes gives them.
    nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
struct SavedMember {
    id: u64,
    hostname: String,
    address: IpAddr,
}

impl SavedEtcd {
    pub fn of(etcd: &Etcd) -> Outcome<Self> {
        if let Some(learner) = etcd.members.iter().find(|member| member.is_learner()) {
            return Err(format!("{} is still joining etcd", learner.hostname));
        }
        let members = etcd.members.iter();
        Ok(Self {
            members: members
                .map(|member| SavedMember { id: member.id, hostname: member.hostname.clone(), address: member.address })
                .collect(),
            nodes: etcd.kubernetes.nodes.values().cloned().collect(),
        })
    }

    pub fn has(&self, id: u64) -> bool {
        self.members.iter().any(|member| member.id == id)
    }

    /// Adds it with every member down. Their disks have to be there already.
    pub fn restore(&self, world: &mut World) -> Outcome {
        let systems = world.pve.volumes.values().filter_map(|volume| volume.system.as_ref());
        let mut holders = systems.filter(|system| system.etcd.is_some_and(|data| self.has(data.member)));
        let founder = holders.find_map(|system| system.config.clone()).ok_or("no disk has this etcd's data")?;
        let members = self.members.iter().map(|saved| Member {
            id: saved.id,
            hostname: saved.hostname.clone(),
            address: saved.address,
            learner_until: None,
            down: Some(Cause::Hand),
            lost: false,
            release: (0, 0),
            defragmented_at: None,
        });
        let mut kubernetes = Registry::default();
        self.nodes.iter().for_each(|node| drop(kubernetes.store(node.clone())));
        let (members, outage) = (members.collect(), Some(Cause::Hand));
        world.etcds.push(Etcd {
            vip_leased_until: None,
            founder,
            members,
            leader: None,
            term: 1,
            minor: 0,
            outage,
            out_of_space: BTreeSet::new(),
            kubernetes,
        });
        Ok(())
    }
}
