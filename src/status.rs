//! `terraform-provider-talos status`: which node is at which step, and who waits for whom. It only reads the markers.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::spec::{Marker, Phase, Stage};

const HEAD: [&str; 5] = ["NAME", "VM", "HOST", "ROLE", "STATE"];

/// Every VM that has a marker.
pub struct Status(VmListing);

impl Status {
    /// Reads them. The error says why Proxmox did not answer.
    pub async fn read(dc: &Datacenter) -> Result<Self, String> {
        dc.index.reload().await.map(Self).map_err(|error| crate::cause::chain(&error))
    }

    fn state(&self, marker: &Marker) -> String {
        let activity = marker.activity.as_ref().filter(|activity| activity.is_current(&self.0));
        let step = match (marker.stage, marker.step.as_ref().map(|step| step.phase)) {
            (Stage::Allocated, _) => Some("being created"),
            (Stage::Booting, _) => Some("in its first boot"),
            _ if marker.reinstall.as_ref().is_some_and(|reinstall| !reinstall.is_done) => Some("being reinstalled"),
            (_, Some(Phase::Begun)) => Some("being changed"),
            (_, Some(Phase::Restarting)) => Some("restarting"),
            _ => None,
        };
        match (step, activity) {
            (_, Some(activity)) if marker.is_attended() => format!("{}: {}", step.unwrap_or("in use"), activity.doing),
            _ if marker.is_attended() => step.unwrap_or("in use").to_owned(),
            (_, Some(activity)) if activity.is_queued => self.queue(marker).unwrap_or(activity.doing.clone()),
            (_, Some(activity)) => activity.doing.clone(),
            // Only a node that others wait for has a lease while it is made.
            (Some(step), None) if !marker.stage.is_finished() => step.to_owned(),
            (Some(step), None) => format!("left while {step}; the next apply goes on from there"),
            (None, None) if marker.stage == Stage::Waiting => "waits for the cluster's bootstrap".to_owned(),
            (None, None) if marker.step.is_some() => "stopped on purpose".to_owned(),
            (None, None) => "idle".to_owned(),
        }
    }

    /// Who has the turn that a node waits for.
    fn queue(&self, marker: &Marker) -> Option<String> {
        let peers = self.0.of(&marker.cluster.as_ref()?.id).map(|each| &each.marker);
        let is_ahead = |other: &&Marker| {
            let waits_otherwise = other.activity.as_ref().is_some_and(|it| !it.is_queued && it.is_current(&self.0));
            other.is_control_plane() == marker.is_control_plane() && (other.is_attended() || waits_otherwise)
        };
        let ahead = Vec::from_iter(peers.filter(is_ahead).map(|other| other.hostname.as_str()));
        (!ahead.is_empty()).then(|| format!("waits for {}", ahead.join(", ")))
    }

    fn row(&self, OwnedVm { vm, marker }: &OwnedVm) -> [String; 5] {
        let role = marker.cluster.as_ref().map_or("-".to_owned(), |cluster| cluster.role.to_string());
        // Anyone who can edit a VM's notes has a say in these.
        [marker.hostname.clone(), vm.id.to_string(), vm.host.to_string(), role, self.state(marker)]
            .map(|cell| cell.replace(char::is_control, " "))
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups = BTreeMap::<_, Vec<&OwnedVm>>::new();
        for owned in self.0.owned.values() {
            let cluster = owned.marker.cluster.as_ref().map(|cluster| (&cluster.name, &cluster.id.0));
            groups.entry((cluster.is_none(), cluster)).or_default().push(owned);
        }
        let mut parts = Vec::new();
        for ((_, cluster), mut all) in groups {
            all.sort_by_key(|each| (!each.marker.is_control_plane(), &each.marker.hostname));
            let title =
                cluster.map_or("Without a cluster".to_owned(), |(name, _)| format!("Cluster {}", name.escape_debug()));
            let rows = [HEAD.map(str::to_owned)].into_iter().chain(all.into_iter().map(|each| self.row(each)));
            parts.push(format!("{title}\n{}", table(&Vec::from_iter(rows))));
        }
        if !self.0.unread.is_empty() {
            let ids = Vec::from_iter(self.0.unread.iter().map(ToString::to_string));
            parts.push(format!("The notes of these VMs cannot be read: {}.", ids.join(", ")));
        }
        f.write_str(&if parts.is_empty() {
            "No VM here has this provider's marker.".to_owned()
        } else {
            parts.join("\n\n")
        })
    }
}

fn table(rows: &[[String; 5]]) -> String {
    let widths: [usize; 5] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; 5]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "))).trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
