//! States of a host that no request brings about.

use talos_lab::Lab;

use crate::witness::proxmox::host::{NAME, shell};

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    NoQuorum,
    /// Someone else holds this cluster lock.
    Held(String),
}

impl Trouble {
    pub fn parse(word: &str) -> Self {
        match word.split_once('=') {
            None if word == "no-quorum" => Self::NoQuorum,
            Some(("held", lock)) => Self::Held(lock.into()),
            _ => panic!("what trouble is {word}?"),
        }
    }

    pub fn set_in(&self, lab: &Lab, on: bool) {
        match self {
            Self::NoQuorum => lab.set_quorate(!on),
            Self::Held(lock) => lab.hold_cluster_lock(lock, on),
        }
    }

    pub fn set_on_the_host(&self, on: bool) {
        shell(&match (self, on) {
            (Self::Held(lock), true) => format!("mkdir -p /etc/pve/priv/lock/{lock}"),
            (Self::Held(lock), false) => format!("rmdir /etc/pve/priv/lock/{lock}"),
            // The member of a cluster whose corosync does not answer.
            (Self::NoQuorum, true) => {
                let node = format!("node {{\nname: {NAME}\nnodeid: 1\nring0_addr: 127.0.0.1\n}}");
                let config = format!("nodelist {{\n{node}\n}}\ntotem {{\ncluster_name: lab\nconfig_version: 1\n}}");
                format!("echo '{config}' > /etc/pve/corosync.conf && {}", restart_pmxcfs(""))
            }
            (Self::NoQuorum, false) => {
                format!("{} && rm -f /etc/pve/corosync.conf /etc/corosync/corosync.conf", restart_pmxcfs("--local"))
            }
        });
    }
}

fn restart_pmxcfs(options: &str) -> String {
    let stop = "pid=$(cat /run/pve-cluster.pid) && kill $pid && tail --pid $pid -s 0.1 -f /dev/null";
    format!("{stop} && pmxcfs {options} > /dev/null 2>&1")
}
