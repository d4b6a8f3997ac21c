//! How far a cluster has got on its way to other CAs or another endpoint.
//!
//! That takes two applies. The first only adds, since its state may be lost with a key that it has made, and since those
//! who use the exports get new ones only at the refresh between the two.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Access, ClusterSpec};
use crate::talos::secrets::Ca;

/// What moves. Private data holds it, so the names of the variants are fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Moving {
    #[error("Talos CA")]
    TalosCa,
    #[error("Kubernetes CA")]
    KubernetesCa,
    #[error("endpoint")]
    Endpoint,
}

/// One of the two applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leg {
    /// The new joins the old.
    Join,
    /// The old goes.
    Leave,
}

/// A hash of where each thing is to go and where it has been, for those that have ever moved.
type Goal = BTreeMap<Moving, String>;

/// The record of the applies that have ended well. Private data holds it, so the names of its fields are fixed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Passage {
    joined: Goal,
    left: Goal,
}

fn goal(cluster: &ClusterSpec) -> Goal {
    let of_ca = |ca| Vec::from_iter(cluster.secrets.authorities(ca).map(|authority| authority.fingerprint()));
    let spell = |Access { endpoint, vip }: &Access| {
        format!("{endpoint} {}", vip.map(|vip| vip.to_string()).unwrap_or_default())
    };
    let places = [cluster.access()].iter().chain(&cluster.former).map(spell).collect();
    let all = [
        (Moving::TalosCa, of_ca(Ca::Talos)),
        (Moving::KubernetesCa, of_ca(Ca::Kubernetes)),
        (Moving::Endpoint, places),
    ];
    let hash = |history: Vec<String>| hex::encode(&digest(&SHA256, history.join("\n").as_bytes()).as_ref()[..8]);
    all.into_iter().filter(|(_, history)| history.len() > 1).map(|(what, history)| (what, hash(history))).collect()
}

impl Passage {
    /// The leg that the next apply has to go, and what moves in it.
    pub fn due(&self, cluster: &ClusterSpec) -> Option<(Leg, Vec<Moving>)> {
        let mut open = if cluster.has_past() { goal(cluster) } else { return None };
        open.retain(|what, hash| self.left.get(what) != Some(hash));
        let has_joined = open.iter().all(|(what, hash)| self.joined.get(what) == Some(hash));
        (!open.is_empty()).then(|| (if has_joined { Leg::Leave } else { Leg::Join }, open.into_keys().collect()))
    }

    /// The record after a leg, at whose end the nodes still had the old of what `remains`.
    pub fn after(cluster: &ClusterSpec, remains: &[Moving]) -> Self {
        let mut left = goal(cluster);
        left.retain(|what, _| !remains.contains(what));
        Self { joined: goal(cluster), left }
    }
}
