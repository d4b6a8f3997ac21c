//! Looking at a VM that we did not describe: one that is imported, moved or cloned from. Nothing is written.

use std::net::IpAddr;

use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::spec::{Drawn, Notes, Placement, Token, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::cloud_init::IpConfig;
use crate::proxmox::hardware::{Attachment, Disk, Hardware};
use crate::proxmox::{Guest, Properties, VmConfig, VmId};

/// A VM that we did not describe.
pub struct Discovered {
    /// All of it that has a setting.
    pub vm: VmSpec,
    /// Whether its firmware has keys enrolled.
    pub secure_boot: bool,
    pub template: bool,
    /// What its cloud-init drive says of each NIC; `None` without such a drive.
    pub addresses: Option<Vec<IpConfig>>,
    /// Those that its marker lists with their prefix and gateway.
    pub listed: Vec<Drawn>,
    /// Where its marker says that its node is.
    pub address: Option<IpAddr>,
    pub other_disks: Vec<OtherDisk>,
    /// Whether Proxmox says that its `disk` is the one that it boots from.
    pub boots_from_disk: bool,
    /// A token by which to know it if it has no marker and no NIC.
    pub identity: Option<Token>,
    /// What it calls itself, as far as we know.
    pub hostname: String,
    /// Whether it holds a seed that we made for it as a Talos node.
    pub has_own_seed: bool,
    /// Whether we began to make it, and did not finish.
    pub is_unfinished: bool,
    /// The token in its marker, if we made it.
    pub token: Option<Token>,
    /// The cluster that its marker names.
    pub cluster: Option<String>,
}

/// A disk that a VM was found with.
pub struct OtherDisk {
    /// Its slot, such as `scsi1`.
    pub key: String,
    pub serial: Option<String>,
    /// The disk, if it is the VM's own.
    pub own: Option<Disk>,
    /// Or else, if it is another VM's, as those of a CSI driver are, or a device of the host.
    pub attached: Option<Attachment>,
}

/// Reads any VM, briefly. `subject` is the setting that names it.
pub async fn discover(dc: &Datacenter, id: VmId, subject: Subject) -> Result<Discovered, Error> {
    let guests = dc.proxmox.brief().guests().await?;
    let listed = guests.iter().find(|guest| guest.id == id && guest.is_vm()).ok_or_else(|| missing(id, &subject))?;
    discover_listed(dc, listed, subject).await
}

fn missing(id: VmId, subject: &Subject) -> Finding {
    let detail = format!("Proxmox has no VM {id}, or hides it for want of the privilege VM.Audit.");
    Finding::not_yet(subject.clone(), "Unknown VM", detail)
}

pub(super) async fn discover_listed(dc: &Datacenter, listed: &Guest, subject: Subject) -> Result<Discovered, Error> {
    let (id, handle) = (listed.id, dc.proxmox.brief().vm(listed.host.clone(), listed.id));
    let config = handle.config().await?.ok_or_else(|| missing(id, &subject))?;
    let mut hardware = Hardware::discover(&config).ok_or_else(|| {
        let detail = format!("{handle} has no disk on a storage, and every VM here has a `disk`. Give it one.");
        Finding::error(subject.clone(), "The VM has no usable disk", detail)
    })?;
    let firewall = if hardware.filtered { handle.firewall().await? } else { None };
    hardware.filtered = firewall.is_some();
    hardware.nics.iter_mut().for_each(|nic| nic.is_exempt &= firewall.is_some());
    let Notes { text: notes, marker, .. } = Notes::parse(config.description(), id);
    let drawn = marker.iter().flat_map(|marker| marker.drawn.clone()).collect();
    let ip_config = |index| config.ip_config(index);

    let efi = Properties::parse(config.get("efidisk0").unwrap_or_default(), "file");
    Ok(Discovered {
        secure_boot: config.get("bios") == Some("ovmf") && efi.flag("pre-enrolled-keys") == Some(true),
        template: config.get("template") == Some("1"),
        addresses: config.cloud_init_drive().map(|_| (0..hardware.nics.len()).map(ip_config).collect()),
        listed: marker.iter().flat_map(|marker| marker.drawn.iter().chain(&marker.written)).copied().collect(),
        address: marker.as_ref().and_then(|marker| marker.address),
        other_disks: other_disks(id, &config, &hardware.disk.key()),
        boots_from_disk: config.boot_disk() == Some(hardware.disk.key()),
        identity: Token::of_found(&config),
        hostname: marker.as_ref().map_or(&hardware.name, |marker| &marker.hostname).clone(),
        has_own_seed: marker.as_ref().is_some_and(|marker| marker.seed.is_some() && marker.cluster.is_none()),
        is_unfinished: marker.as_ref().is_some_and(|marker| !marker.stage.is_finished()),
        token: marker.as_ref().map(|marker| marker.token.clone()),
        cluster: marker.and_then(|marker| marker.cluster).map(|cluster| cluster.name),
        vm: VmSpec {
            host: listed.host.clone(),
            id: Some(id),
            notes,
            pool: listed.pool.clone(),
            firewall,
            started: handle.is_running().await?,
            migration: Default::default(),
            ha: None,
            placement: Placement { drawn, ..Placement::default() },
            hardware,
        },
    })
}

/// What is in a VM's slots besides its boot disk.
pub fn other_disks(id: VmId, config: &VmConfig, boot_disk: &str) -> Vec<OtherDisk> {
    let describe = |key: &str| {
        let is_own = config.disks().any(|(slot, volume)| slot == key && volume.owner() == Some(id));
        let (own, attached) =
            if is_own { (Disk::discover(config, key), None) } else { (None, Attachment::discover(config, key)) };
        OtherDisk { key: key.to_owned(), serial: config.serial(key), own, attached }
    };
    config.slots().filter(|key| *key != boot_disk).map(describe).collect()
}
