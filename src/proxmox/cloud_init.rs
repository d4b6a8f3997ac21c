//! Proxmox's own cloud-init drive, which it rebuilds from a VM's keys at every start, and the other CD-ROM drives.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{ApiError, ConfigEdit, Content, Properties, Vm, VmConfig, VolumeId};

/// The key of the password, which reads back masked.
pub const PASSWORD: &str = "cipassword";

/// What the drive tells a guest. What is unset is left to Proxmox.
#[derive(Clone, Default, PartialEq)]
pub struct CloudInit {
    /// The account to make.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<Password>,
    /// Its public keys.
    pub ssh_keys: Vec<String>,
    /// DNS servers.
    pub nameservers: Vec<IpAddr>,
    /// The search domain.
    pub domain: Option<String>,
    /// By NIC.
    pub addresses: Vec<IpConfig>,
    /// Snippets that stand in for generated documents, by `user`, `meta`, `network` or `vendor`.
    pub snippets: BTreeMap<&'static str, VolumeId>,
}

/// A password, which can be sent but not read back.
#[derive(Clone)]
pub enum Password {
    /// One whose text we keep.
    Plain(String),
    /// One that we know by a number, and whose text we are told only when it is to be sent.
    Versioned(i64, Option<String>),
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Plain(own), Self::Plain(other)) => own == other,
            (Self::Versioned(own, _), Self::Versioned(other, _)) => own == other,
            _ => false,
        }
    }
}

/// One NIC's addresses. Modes that have no field here, such as `ip6=auto`, read as unset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IpConfig {
    /// Whether it asks for an IPv4 lease.
    pub dhcp: bool,
    /// A fixed IPv4 address and its gateway.
    pub ipv4: Option<(IpNet, Option<IpAddr>)>,
    /// The same for IPv6.
    pub ipv6: Option<(IpNet, Option<IpAddr>)>,
}

impl IpConfig {
    /// Reads the value of an `ipconfigN` key.
    pub fn parse(text: &str) -> Self {
        let options = Properties::parse(text, "");
        let fixed = |ip, via| Some((options.get(ip)?.parse().ok()?, options.get(via).and_then(|via| via.parse().ok())));
        Self { dhcp: options.get("ip") == Some("dhcp"), ipv4: fixed("ip", "gw"), ipv6: fixed("ip6", "gw6") }
    }

    fn spell(&self) -> String {
        let mut options = Properties::default().with("ip", self.dhcp.then_some("dhcp"));
        for (ip, gateway, fixed) in [("ip", "gw", self.ipv4), ("ip6", "gw6", self.ipv6)] {
            options = options.with(ip, fixed.map(|(address, _)| address)).with(gateway, fixed.and_then(|(_, via)| via));
        }
        options.spell("")
    }
}

impl CloudInit {
    /// The keys that it sets. The value of a password that we were not told is empty.
    pub fn keys(&self) -> BTreeMap<String, String> {
        let snippets = self.snippets.iter().map(|(kind, file)| format!("{kind}={file}"));
        let mut keys = BTreeMap::from([
            ("ciuser".to_owned(), self.user.clone().unwrap_or_default()),
            ("searchdomain".to_owned(), self.domain.clone().unwrap_or_default()),
            ("nameserver".to_owned(), self.nameservers.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
            // Proxmox decodes this one twice.
            ("sshkeys".to_owned(), utf8_percent_encode(&self.ssh_keys.join("\n"), NON_ALPHANUMERIC).to_string()),
            ("cicustom".to_owned(), snippets.collect::<Vec<_>>().join(",")),
        ]);
        keys.extend(self.addresses.iter().enumerate().map(|(index, nic)| (format!("ipconfig{index}"), nic.spell())));
        keys.retain(|_, value| !value.is_empty());
        let password = self.password.clone().map(|password| match password {
            Password::Plain(text) => text,
            Password::Versioned(_, text) => text.unwrap_or_default(),
        });
        keys.extend(password.map(|text| (PASSWORD.to_owned(), text)));
        keys
    }

    /// Whether a key's live value means what was sent, as far as can be seen.
    pub fn reads_back_as(key: &str, sent: &str, live: &str) -> bool {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().trim().to_owned();
        match key {
            PASSWORD => true,
            "sshkeys" => decoded(sent) == decoded(live),
            "cicustom" => Properties::parse(sent, "") == Properties::parse(live, ""),
            _ if key.starts_with("ipconfig") => IpConfig::parse(sent) == IpConfig::parse(live),
            _ => sent == live,
        }
    }
}

impl Vm {
    /// Takes the ISOs that `which` selects out of their drives.
    pub async fn eject(&self, which: impl Fn(&VolumeId) -> bool + Send + Sync) -> Result<(), ApiError> {
        let is_selected = |file: &VolumeId| file.content() == Some(Content::Iso) && which(file);
        self.edit(|live| {
            let loaded = live.cdroms().filter(|(_, medium)| medium.as_ref().is_some_and(is_selected));
            loaded.fold(ConfigEdit::default(), |edit, (key, _)| edit.with_cdrom(key, None))
        })
        .await
    }
}

impl VmConfig {
    /// The CD-ROM drives with their media, Proxmox's cloud-init drive among them.
    pub fn cdroms(&self) -> impl Iterator<Item = (&str, Option<VolumeId>)> {
        let is_drive =
            |key: &str| ["ide", "sata", "scsi"].contains(&key.trim_end_matches(|c: char| c.is_ascii_digit()));
        let is_cdrom = |value: &str| Properties::parse(value, "file").get("media") == Some("cdrom");
        let drives = self.0.iter().filter(move |(key, value)| is_drive(key) && is_cdrom(value));
        drives.map(|(key, _)| (key.as_str(), self.volume(key)))
    }

    /// Whether a file is in one of them.
    pub fn holds(&self, file: &VolumeId) -> bool {
        self.cdroms().any(|(_, medium)| medium.as_ref() == Some(file))
    }

    /// What the cloud-init drive says of the NIC at this position.
    pub fn ip_config(&self, nic: usize) -> IpConfig {
        IpConfig::parse(self.get(&format!("ipconfig{nic}")).unwrap_or_default())
    }

    /// The slot and the volume of Proxmox's cloud-init drive.
    pub fn cloud_init_drive(&self) -> Option<(&str, VolumeId)> {
        let is_generated = |volume: &VolumeId| volume.content().is_none() && volume.file_name().contains("cloudinit");
        self.cdroms().find_map(|(key, medium)| Some((key, medium.filter(is_generated)?)))
    }

    /// The drives that it boots from, in turn.
    pub fn boot_order(&self) -> Vec<String> {
        let order = Properties::parse(self.get("boot").unwrap_or_default(), "legacy").remove("order");
        order.iter().flat_map(|order| order.split(';')).map(str::to_owned).collect()
    }

    /// Whether one of its NICs is plugged into this bridge.
    pub fn uses_bridge(&self, bridge: &super::BridgeName) -> bool {
        let mut nics = self.0.iter().filter(|(key, _)| key.starts_with("net"));
        nics.any(|(_, value)| Properties::parse(value, "model").get("bridge") == Some(&bridge.to_string()))
    }
}
