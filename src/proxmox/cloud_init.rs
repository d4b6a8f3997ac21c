//! Proxmox's own cloud-init drive, which it rebuilds from a VM's keys at every start.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{ConfigEdit, Properties, VmConfig, VolumeId};
use crate::keyword::keywords;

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
    /// The search domains, with spaces between them.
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

keywords! {
    /// How a NIC gets an IPv6 address that is not fixed.
    pub enum Ip6Mode {
        Auto = "auto",
        Dhcp = "dhcp",
    }
}

/// One NIC's addresses. `manual` reads as unset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IpConfig {
    /// Whether it asks for an IPv4 lease.
    pub dhcp: bool,
    /// A fixed IPv4 address and its gateway.
    pub ipv4: Option<(IpNet, Option<IpAddr>)>,
    /// The same for IPv6.
    pub ipv6: Option<(IpNet, Option<IpAddr>)>,
    /// Instead of that.
    pub mode6: Option<Ip6Mode>,
}

impl IpConfig {
    /// Reads the value of an `ipconfigN` key.
    pub fn parse(text: &str) -> Self {
        let options = Properties::parse(text, "");
        let fixed = |ip, via| Some((options.get(ip)?.parse().ok()?, options.get(via).and_then(|via| via.parse().ok())));
        let (dhcp, mode6) = (options.get("ip") == Some("dhcp"), options.get("ip6").and_then(|mode| mode.parse().ok()));
        Self { dhcp, ipv4: fixed("ip", "gw"), ipv6: fixed("ip6", "gw6"), mode6 }
    }

    /// Adds to an edit what gives the NIC at this position these addresses. A family that has them stays as it is, and so
    /// does a mode for IPv6 that neither these nor the `known` ones speak of.
    pub fn write(self, known: Self, (live, nic): (&VmConfig, usize), edit: &mut ConfigEdit) {
        let (key, found, own) = (format!("ipconfig{nic}"), live.ip_config(nic), self.options());
        let is_unsaid = self.ipv6.is_none() && self.mode6.or(known.mode6).is_none() && found.mode6.is_some();
        let families = [
            (["ip", "gw"], (self.dhcp, self.ipv4) != (found.dhcp, found.ipv4)),
            (["ip6", "gw6"], !is_unsaid && (self.mode6, self.ipv6) != (found.mode6, found.ipv6)),
        ];
        let changed = Vec::from_iter(families.into_iter().filter(|(_, differs)| *differs).flat_map(|(names, _)| names));
        let mut options = Properties::parse(live.get(&key).unwrap_or_default(), "");
        options.retain(|name| !changed.contains(&name));
        match changed.iter().fold(options, |options, name| options.with(name, own.get(name))).spell("") {
            _ if changed.is_empty() => {}
            text if text.is_empty() => edit.delete.push(key),
            text => drop(edit.set.insert(key, text)),
        }
    }

    fn options(&self) -> Properties {
        let mut options = Properties::default().with("ip", self.dhcp.then_some("dhcp")).with("ip6", self.mode6);
        for (ip, gateway, fixed) in [("ip", "gw", self.ipv4), ("ip6", "gw6", self.ipv6)] {
            options = options.with(ip, fixed.map(|(address, _)| address)).with(gateway, fixed.and_then(|(_, via)| via));
        }
        options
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
        keys.extend(
            self.addresses.iter().enumerate().map(|(index, nic)| (format!("ipconfig{index}"), nic.options().spell(""))),
        );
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
            _ => sent == live,
        }
    }
}

impl VmConfig {
    /// What the cloud-init drive says of the NIC at this position.
    pub fn ip_config(&self, nic: usize) -> IpConfig {
        IpConfig::parse(self.get(&format!("ipconfig{nic}")).unwrap_or_default())
    }

    /// The slot and the volume of Proxmox's cloud-init drive.
    pub fn cloud_init_drive(&self) -> Option<(&str, VolumeId)> {
        let is_generated = |volume: &VolumeId| volume.content().is_none() && volume.file_name().contains("cloudinit");
        self.cdroms().find_map(|(key, medium)| Some((key, medium.filter(is_generated)?)))
    }
}
