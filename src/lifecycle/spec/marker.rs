//! The marker: one line at the end of a VM's notes that says whose VM it is and how far it got.
//!
//! It is the only record that survives a lost state or a crash, so its format is as fixed as that of the state.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::adopted::Adopted;
use super::cluster::ClusterId;
use super::{Blueprint, Drawn};
use crate::proxmox::hardware::Part;
use crate::proxmox::{VmConfig, VmId, VolumeId};
use crate::talos::config::Role;

/// Proxmox renders notes as Markdown, which hides a comment.
const OPENING: &str = "<!-- terraform-provider-talos ";
const CLOSING: &str = " -->";
const FORMAT: u32 = 1;

/// Names one creation of one VM. An id alone would not do, since Proxmox hands it out again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token(pub String);

impl Token {
    /// A token that no other creation has.
    pub fn generate() -> Self {
        let mut bytes = [0; 8];
        // The library aborts rather than run without entropy, so this cannot fail.
        let _ = aws_lc_rs::rand::fill(&mut bytes);
        Self(hex::encode(bytes))
    }

    /// The token of a VM that was found without a NIC, by which to know it until it has a marker.
    pub fn of_found(config: &VmConfig) -> Option<Self> {
        let identity = config.uuid().or(config.get("vmgenid").filter(|id| *id != "0").map(str::to_owned))?;
        Some(Self(hex::encode(&digest(&SHA256, identity.as_bytes()).as_ref()[..8])))
    }
}

/// How far a creation got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The VM exists and has never been started.
    Allocated,
    /// It has its seed, and may have been started.
    Booting,
    /// Creation is over, but its API has not opened, so it still holds the seed with its config.
    Waiting,
    /// It runs from its disk.
    Ready,
}

impl Stage {
    /// Whether some state may hold this VM.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Waiting | Self::Ready)
    }
}

/// What a VM records of its cluster's one bootstrap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bootstrap {
    /// The control plane with this token, and no other, may be bootstrapped.
    Chosen(Token),
    /// etcd has existed and was lost. The control plane with this token, and no other, may restore it.
    Restoring(Token),
    /// etcd has existed.
    Done,
}

/// How far a change to a running node has got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It may be cordoned, or have a config that is yet to prove itself. It owes no restart.
    Begun,
    /// It has to come back with another boot id.
    Restarting,
    /// It was drained and stopped on purpose, so it holds nobody up.
    Parked,
}

/// A change that has begun, recorded until the node is verified healthy and uncordoned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub phase: Phase,
    /// The boot in which the phase began.
    pub boot_id: String,
    /// Whether etcd had quorum before. If not, nothing that needs it is waited for afterwards.
    pub had_quorum: bool,
    /// Conditions of readiness that were unmet before, as `nodeReady` is without a CNI.
    pub tolerated: Vec<String>,
    /// Whether the cordon is ours to lift.
    pub cordoned: bool,
}

/// Says that a process is at work on a node. It tells waiting from failure; the step is what protects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Token,
    /// In seconds since 1970.
    pub expires: u64,
    /// Of a control plane: the work keeps every worker up too, since it may take the Kubernetes API away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
}

/// What a process is doing with a node, for people to read. No decision rests on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub holder: Token,
    /// Such as `waiting for cp-2 to reboot`.
    pub doing: String,
    /// Whether it waits for another node of the same process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_queued: bool,
    /// In seconds since 1970. It outlasts this while its holder has a lease on any node.
    pub expires: u64,
}

/// What an edit adds to a VM. It is recorded before it is written, since that edit may never reach the state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    /// The revision of the state that the edit began from. To any other they mean nothing.
    pub after: String,
    pub parts: BTreeSet<Part>,
}

/// A new installation of Talos on a VM that stays. It is recorded before the old one is erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reinstall {
    /// The revision of the state that it began from, which knows nothing of it.
    pub after: String,
    /// A hash of what the node is made from.
    pub recipe: String,
    pub is_done: bool,
}

/// A node's place in its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    pub id: ClusterId,
    pub contract: String,
    pub role: Role,
    /// The VIP that a control plane may hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vip: Option<IpAddr>,
}

/// What we record on a VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    format: u32,
    /// A clone or a restored backup carries the marker along, but not the id, and so is foreign.
    pub vm_id: VmId,
    pub token: Token,
    pub stage: Stage,
    pub hostname: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// Its other fixed addresses, which no pool may hand out.
    #[serde(rename = "addresses", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub fixed: BTreeSet<IpAddr>,
    /// Those of all its addresses that are from a pool, so that an import finds them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drawn: Vec<Drawn>,
    /// The same for those of a node's addresses that its owner has written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<Drawn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Membership>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    /// A file that goes with the VM. It is recorded before it is written and until it is deleted, so it is never lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<VolumeId>,
    /// A hash of the place, the size and the time of the factory's image that it was made from, if we fetched that. The
    /// file goes with the last marker that names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A hash of what an unfinished VM is being made from, which tells whether it can be resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// Stands in for a step while a VM that is in no cluster is off for an edit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarting: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// A process that has stopped reading the cluster's other markers, and has to hear of anyone else's claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watcher: Option<Token>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<Additions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reinstall: Option<Reinstall>,
    /// The fingerprint of the Kubernetes CA that a rotation has restarted its pods for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods_ca: Option<String>,
    #[serde(rename = "heritage", default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Adopted>,
    /// The members of etcd that had no marker when this control plane was adopted, and have none yet. Their VMs cannot
    /// be told from any other, so they are never taken for gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unadopted: Vec<u64>,
    /// Fields of later releases, kept as they are.
    #[serde(flatten)]
    later: serde_json::Map<String, serde_json::Value>,
}

impl Marker {
    pub fn new(vm_id: VmId, token: Token, hostname: String) -> Self {
        Self {
            format: FORMAT,
            vm_id,
            token,
            stage: Stage::Allocated,
            hostname,
            address: None,
            fixed: BTreeSet::new(),
            drawn: Vec::new(),
            written: Vec::new(),
            cluster: None,
            bootstrap: None,
            seed: None,
            image: None,
            recipe: None,
            step: None,
            restarting: false,
            lease: None,
            activity: None,
            watcher: None,
            added: None,
            reinstall: None,
            pods_ca: None,
            adopted: None,
            unadopted: Vec::new(),
            later: serde_json::Map::new(),
        }
    }

    /// A name for its seed that no other VM's has, now or later.
    pub fn seed_name(&self) -> String {
        format!("talos-seed-{}-{}.iso", self.vm_id, self.token.0)
    }

    /// Its seed, if that is in a drive. An import has given it another token than that was named with.
    pub fn seed_in(&self, config: &VmConfig) -> Option<VolumeId> {
        let start = format!("talos-seed-{}-", self.vm_id);
        config.cdroms().filter_map(|(_, medium)| medium).find(|file| file.file_name().starts_with(&start))
    }

    /// The addresses that its node has or may take.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.address.into_iter().chain(self.cluster.as_ref().and_then(|membership| membership.vip))
    }

    /// The same with those of its other NICs, or of a guest that is no node.
    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses().chain(self.fixed.iter().copied())
    }

    pub fn list_addresses(&mut self, guest: &Blueprint) {
        self.fixed = guest.fixed_addresses().into_iter().filter(|address| Some(*address) != self.address).collect();
        self.drawn.clone_from(&guest.vm.placement.drawn);
        self.written = guest.written_addresses();
    }

    pub fn unwatched(self) -> Self {
        Self { watcher: None, ..self }
    }

    /// Drops what nothing depends on, for notes that have no room for it.
    fn shed(&mut self) {
        (self.written, self.activity, self.watcher) = Default::default();
    }

    /// An address that it has from a pool, and that the other has too.
    pub fn drawn_twice(&self, other: &Self) -> Option<Drawn> {
        self.drawn.iter().copied().find(|drawn| other.all_addresses().any(|its| its == drawn.address))
    }

    pub fn is_in(&self, cluster: &ClusterId) -> bool {
        self.cluster.as_ref().is_some_and(|membership| membership.id == *cluster)
    }

    /// Whether a change of ours has taken the node down, or may have.
    pub fn is_mid_step(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.phase != Phase::Parked)
    }

    /// An installation that has not ended, or of which the state with this `revision` does not know.
    pub fn unsettled_reinstall(&self, revision: &str) -> Option<&Reinstall> {
        self.reinstall.as_ref().filter(|reinstall| !reinstall.is_done || reinstall.after == revision)
    }

    pub fn is_control_plane(&self) -> bool {
        self.cluster.as_ref().is_some_and(|membership| membership.role == Role::ControlPlane)
    }
}

/// A VM's description, taken apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// What people wrote, without white space at its end, which Proxmox drops.
    pub text: String,
    pub marker: Option<Marker>,
    /// The VM has a marker that this release cannot read. It must be neither trusted nor overwritten.
    pub unreadable: bool,
}

impl Notes {
    /// The characters that Proxmox takes, marker included.
    pub const MAX: usize = 8192;
    /// The most that a marker grows by in its life, besides what an edit adds: a seed, a step, a lease and the like.
    const GROWTH: usize = 640;
    /// What people may write at most, which leaves a usual marker that room.
    const MAX_TEXT: usize = 7000;

    /// The characters of text that fit beside a marker through all that it comes to record.
    pub fn room(mut marker: Marker) -> usize {
        marker.shed();
        Self::MAX.saturating_sub(Self::new("", marker).to_string().chars().count() + Self::GROWTH).min(Self::MAX_TEXT)
    }

    /// Whether text would be taken for a marker.
    pub fn imitates_marker(text: &str) -> bool {
        text.contains(OPENING.trim_end())
    }

    /// Reads the description of VM `id`. People may have added lines below the marker.
    pub fn parse(description: &str, id: VmId) -> Self {
        let Some((before, rest)) = description.rsplit_once(OPENING) else {
            return Self { text: description.trim_end().to_owned(), ..Self::default() };
        };
        let (json, after) = rest.split_once(CLOSING).unwrap_or((rest, ""));
        let marker = serde_json::from_str::<Marker>(json).ok().filter(|marker| marker.format == FORMAT);
        Self {
            text: format!("{}{after}", before.trim_end()).trim_end().to_owned(),
            unreadable: marker.is_none(),
            marker: marker.filter(|marker| marker.vm_id == id),
        }
    }

    pub fn new(text: &str, marker: Marker) -> Self {
        let mut notes = Self { text: text.to_owned(), marker: Some(marker), unreadable: false };
        if notes.to_string().chars().count() > Self::MAX {
            notes.marker.iter_mut().for_each(Marker::shed);
        }
        notes
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        let Some(marker) = &self.marker else { return Ok(()) };
        // Angle brackets occur only inside JSON strings, where an escape keeps them from ending the comment.
        let json =
            serde_json::to_string(marker).map_err(|_| fmt::Error)?.replace('>', "\\u003e").replace('<', "\\u003c");
        write!(f, "{}{OPENING}{json}{CLOSING}", if self.text.is_empty() { "" } else { "\n\n" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every field of format 1. Released markers must stay readable, so this text never changes.
    const FORMAT_1: &str = "notes\n\n<!-- terraform-provider-talos {\"format\":1,\"vm_id\":105,\"token\":\"ab12\",\
        \"stage\":\"waiting\",\"hostname\":\"cp-1\",\"address\":\"192.0.2.11\",\"cluster\":{\"name\":\"prod\",\
        \"id\":\"x=\",\"contract\":\"1.12\",\"role\":\"controlplane\"},\"bootstrap\":{\"chosen\":\"cd34\"},\
        \"seed\":\"local:iso/s.iso\",\"recipe\":\"ef56\",\"step\":{\"phase\":\"restarting\",\"boot_id\":\"b\",\
        \"had_quorum\":true,\"tolerated\":[\"nodeReady\"],\"cordoned\":true},\
        \"lease\":{\"holder\":\"0a\",\"expires\":1}} -->";

    fn id(number: i64) -> VmId {
        number.try_into().unwrap()
    }

    #[test]
    fn format_1_is_read_and_written_back() {
        let notes = Notes::parse(FORMAT_1, id(105));
        assert_eq!(notes.text, "notes");
        assert_eq!(notes.marker.as_ref().unwrap().bootstrap, Some(Bootstrap::Chosen(Token("cd34".into()))));
        assert_eq!(notes.to_string(), FORMAT_1);
    }

    #[test]
    fn a_marker_at_its_fullest_fits_beside_the_most_text() {
        let born = Marker::new(id(999_999_999), Token::generate(), "a".repeat(253));
        let (mut full, tolerated) = (born.clone(), ["nodeReady", "services", "staticPods"].map(String::from).into());
        full.seed = Some(format!("{}:iso/{}", "s".repeat(30), born.seed_name()).parse().unwrap());
        (full.bootstrap, full.address) =
            (Some(Bootstrap::Restoring(Token::generate())), "2001:db8::1234:5678".parse().ok());
        full.step = Some(Step {
            phase: Phase::Restarting,
            boot_id: "b".repeat(36),
            had_quorum: false,
            tolerated,
            cordoned: false,
        });
        full.lease = Some(Lease { holder: Token::generate(), expires: u32::MAX.into(), exclusive: true });
        (full.recipe, full.unadopted) = (Some("r".repeat(24)), vec![u64::MAX; 4]);
        assert!(Notes::new(&"é".repeat(Notes::room(born)), full).to_string().chars().count() <= Notes::MAX);
    }

    #[test]
    fn a_clone_is_foreign() {
        assert_eq!(Notes::parse(FORMAT_1, id(106)), Notes { text: "notes".into(), ..Notes::default() });
    }

    #[test]
    fn later_fields_survive_and_later_formats_are_left_alone() {
        let extended = FORMAT_1.replace("} -->", ",\"new\":[1]} -->");
        assert_eq!(Notes::parse(&extended, id(105)).to_string(), extended);
        assert!(Notes::parse(&FORMAT_1.replace("\"format\":1", "\"format\":2"), id(105)).unreadable);
    }

    #[test]
    fn notes_added_below_the_marker_are_kept() {
        let notes = Notes::parse(&format!("{FORMAT_1}\nmore"), id(105));
        assert_eq!((notes.text.as_str(), notes.marker.is_some()), ("notes\nmore", true));
    }

    #[test]
    fn any_text_round_trips() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = [" -->", "<!-- ", OPENING, "\n", "\"", "\\", "é", "}", "a"];
        for _ in 0..2_000 {
            let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let notes = Notes::new(text.trim_end(), Marker::new(id(100), Token::generate(), text.clone()));
            assert_eq!(Notes::parse(&notes.to_string(), id(100)), notes);
        }
    }

    #[test]
    fn a_damaged_marker_is_unreadable_or_survives_being_written_again() {
        for description in crate::fuzz::damaged(&[FORMAT_1]) {
            let notes = Notes::parse(&description, id(105));
            assert!(!(notes.unreadable && notes.marker.is_some()));
            if notes.marker.is_some() {
                assert_eq!(Notes::parse(&notes.to_string(), id(105)), notes, "{description:?}");
            }
        }
    }
}
