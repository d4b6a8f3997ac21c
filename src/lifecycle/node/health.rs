//! Whether a node that answers is as well as it was before a step.

use super::observe::Live;
use crate::lifecycle::cluster::components;
use crate::lifecycle::decide::Etcd;
use crate::lifecycle::decide::planner::Presence;
use crate::lifecycle::spec::{ClusterSpec, Marker, Phase, Step};
use crate::talos::api::Stage;

/// What the work on a node knows of it.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    /// Something was done to it in its step.
    pub has_news: bool,
    /// Its static pods may still be those of an earlier config.
    pub pods_may_be_old: bool,
    /// Its boot cannot end before the next step.
    pub may_hang: bool,
}

impl Live {
    pub(super) async fn health(&self, cluster: &ClusterSpec, marker: &Marker, etcd: &Etcd, watch: Watch) -> Presence {
        let (stage, step) = (format!("it is in stage {}", self.stage), marker.step.as_ref());
        if !matches!(self.stage, Stage::Booting | Stage::Running) {
            return Presence::InTransit(stage);
        }
        // Without quorum a node cannot finish its boot, and what brings quorum back may not have started.
        if etcd.members.is_none() && !step.is_some_and(|step| step.had_quorum) {
            return Presence::Up(None);
        }
        let is_tolerated =
            |name: &str| step.map_or(name == "nodeReady", |step| step.tolerated.iter().any(|it| it == name));
        let is_control_plane = marker.is_control_plane();
        Presence::Up(match self.unmet.iter().find(|unmet| !is_tolerated(&unmet.name)) {
            _ if is_control_plane && etcd.lag(&marker.hostname).is_some() => {
                Some("it is no healthy member of etcd".to_owned())
            }
            Some(unmet) => Some(unmet.reason.clone()),
            None if self.stage != Stage::Running && !watch.may_hang => Some(stage),
            None if is_control_plane && step.is_some() && watch.has_news && !is_tolerated("staticPods") => {
                components::lag(cluster, &self.api, watch.pods_may_be_old).await
            }
            None => None,
        })
    }
}

/// The record of how a node was before anything was done to it.
pub fn step(live: Option<&Live>, etcd: &Etcd) -> Step {
    Step {
        phase: Phase::Begun,
        boot_id: live.map(|live| live.boot_id.clone()).unwrap_or_default(),
        had_quorum: etcd.members.is_some(),
        tolerated: live.iter().flat_map(|live| &live.unmet).map(|unmet| unmet.name.clone()).collect(),
        cordoned: false,
    }
}
