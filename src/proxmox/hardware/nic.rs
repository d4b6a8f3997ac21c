//! Network cards, on the host's side.

use super::{Extra, extra};
use crate::mac::Mac;
use crate::proxmox::{BridgeName, Properties};

/// One NIC of a VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    /// What it is plugged into.
    pub bridge: BridgeName,
    /// The VLAN that the host tags its frames with.
    pub vlan: Option<u16>,
    /// Always sent: without one, Proxmox makes up a new address at every write.
    pub mac: Mac,
    /// `None` leaves it to Proxmox, and 1 stands for the bridge's.
    pub mtu: Option<u16>,
    /// Whether it goes around the VM's firewall.
    pub is_exempt: bool,
    /// Any other option.
    pub extra: Extra,
}

impl Nic {
    /// Options that the fields stand for, and that `extra` therefore may not set.
    pub const MODELLED: &[&str] = &["bridge", "tag", "macaddr", "mtu", "firewall", "virtio"];

    pub(super) fn options(&self, filtered: bool) -> Properties {
        Properties::from(self.extra.clone())
            .with("macaddr", Some(self.mac))
            .with("bridge", Some(&self.bridge))
            .with("tag", self.vlan)
            .with("mtu", self.mtu)
            .with("firewall", (filtered && !self.is_exempt).then_some(1))
    }

    /// The NIC in this one's slot.
    pub(super) fn observe(&self, live: &str, filtered: bool) -> Self {
        let live = parse(live);
        Self {
            bridge: live.get("bridge").and_then(|name| name.parse().ok()).unwrap_or_else(|| self.bridge.clone()),
            vlan: live.get("tag").and_then(|tag| tag.parse().ok()),
            mac: live.get("macaddr").and_then(|mac| mac.parse().ok()).unwrap_or(self.mac),
            mtu: live.get("mtu").and_then(|mtu| mtu.parse().ok()),
            is_exempt: self.is_exempt && !(filtered && live.flag("firewall") == Some(true)),
            extra: extra::observe_options(&self.extra, &live),
        }
    }
}

/// Proxmox folds model and MAC into one option, `virtio=MAC`; this takes them apart.
pub(super) fn parse(text: &str) -> Properties {
    let mut options = Properties::parse(text, "model");
    let folded = options.iter().find(|(key, value)| *key != "macaddr" && value.parse::<Mac>().is_ok());
    if let Some(model) = folded.map(|(model, _)| model.to_owned()) {
        let mac = options.remove(&model);
        options = options.with("macaddr", mac).with("model", Some(model));
    }
    options
}

pub(super) fn spell(mut options: Properties) -> String {
    let model = options.remove("model").unwrap_or_else(|| "virtio".to_owned());
    let mac = options.remove("macaddr").unwrap_or_default();
    let rest = options.iter().map(|(key, value)| format!(",{key}={value}"));
    format!("{model}={mac}{}", rest.collect::<String>())
}
