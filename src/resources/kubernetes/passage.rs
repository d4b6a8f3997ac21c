//! What a plan and a refresh say of a cluster that is on its way to other CAs or another endpoint.

use tf_provider::Diagnostics;

use super::model::KubernetesModel;
use crate::lifecycle::spec::{ClusterSpec, Leg, Moving, Reboots};
use crate::plugin::Report;

fn named(moving: &[Moving]) -> String {
    Vec::from_iter(moving.iter().map(ToString::to_string)).join(" and ")
}

impl KubernetesModel {
    /// Its entry in `drift`.
    pub fn open_leg(&self, cluster: &ClusterSpec) -> Option<String> {
        Some(match self.private.passage.due(cluster)? {
            (Leg::Join, moving) => format!("not every node has the new {}", named(&moving)),
            (Leg::Leave, moving) => format!("the nodes still have the old {}", named(&moving)),
        })
    }

    /// The steps for its `change`.
    pub fn plan_leg(&self, diags: &mut Diagnostics, cluster: &ClusterSpec) -> Vec<String> {
        let Some((leg, moving)) = self.private.passage.due(cluster) else { return Vec::new() };
        if leg == Leg::Join {
            return vec![format!("add the new {} beside the old, which the next apply drops", named(&moving))];
        }
        let is_held = cluster.rollout.reboots == Reboots::Hold;
        let (later, now): (Vec<_>, Vec<_>) = moving.iter().partition(|what| is_held && **what == Moving::KubernetesCa);
        let reboots = now.contains(&Moving::KubernetesCa);
        if reboots && self.control_planes().is_some_and(|all| all.len() < 3) {
            let detail = "Each node reboots for the new Kubernetes CA, and with fewer than three control planes the API is \
                          down while one of them does.";
            diags.warn("cluster", "This restart is an outage", detail);
        }
        let steps = [
            reboots.then(|| "drain and reboot every node in turn".to_owned()),
            (!now.is_empty()).then(|| format!("drop the old {}", named(&now))),
            (!later.is_empty()).then(|| format!("hold back: drop the old {}", named(&later))),
        ];
        steps.into_iter().flatten().collect()
    }
}

/// Says after an apply that it has not been the last.
pub fn warn_of_rest(diags: &mut Diagnostics, remains: &[Moving]) {
    if !remains.is_empty() {
        let detail = format!(
            "The nodes have both the old and the new {}. The next plan gives `kubeconfig` and `talosconfig` that go by the new, \
             and its apply drops the old. Make sure that this state is saved, and that whatever else calls the cluster is ready.",
            named(remains)
        );
        diags.warn("cluster", "This takes another apply", detail);
    }
}
