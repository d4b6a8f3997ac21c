//! The settings of a VM that are one value each, and the keys that Proxmox keeps them under.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::entries::Entry;
use crate::keyword::keywords;
use crate::proxmox::{Properties, VmConfig};

keywords! {
    /// What a VM boots with.
    #[derive(Default)]
    pub enum Firmware {
        #[default]
        Bios = "bios",
        Uefi = "uefi",
    }
}

keywords! {
    /// The size of the huge pages that back a VM's memory.
    pub enum Hugepages {
        Small = "2MiB",
        Large = "1GiB",
        Any = "any",
    }
}

/// Everything of a VM's hardware but its name and its devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// In lower case, as Proxmox stores them.
    pub tags: BTreeSet<String>,
    /// Per socket.
    pub cores: u32,
    /// CPU sockets.
    pub sockets: u32,
    /// A QEMU CPU model.
    pub cpu_type: String,
    /// Such as `+aes`.
    pub cpu_flags: Vec<String>,
    /// Whether the guest sees a NUMA topology.
    pub numa: bool,
    /// The most memory that the guest gets.
    pub memory_mib: u32,
    /// The least memory that ballooning leaves it; 0 for no ballooning.
    pub balloon_mib: u32,
    /// Only `root@pam` may set this.
    pub hugepages: Option<Hugepages>,
    /// A QEMU machine type.
    pub machine: String,
    /// BIOS or UEFI.
    pub firmware: Firmware,
    /// Whether it has a TPM 2.0.
    pub tpm: bool,
    /// Whether it has a channel for the QEMU guest agent.
    pub agent: bool,
    /// Whether the host starts it when it boots.
    pub start_on_boot: bool,
    /// Whether Proxmox keeps the VM and its disks from being removed. `None` leaves that to others.
    pub protection: Option<bool>,
    /// Its place among the guests that the host starts. `None` leaves that to others.
    pub startup: Option<Startup>,
}

/// When the host starts and stops a VM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Startup {
    /// Lower numbers start first, and stop last.
    pub order: Option<u32>,
    /// Seconds until the next guest starts.
    pub up_delay: Option<u32>,
    /// Seconds that it gets to shut down.
    pub down_delay: Option<u32>,
}

impl Settings {
    /// What has become of these settings. An absent key means Proxmox's default, not ours.
    #[must_use]
    pub fn observe(&self, live: &VmConfig) -> Self {
        let options = |key, main| Properties::parse(live.get(key).unwrap_or_default(), main);
        let flag = |key| options(key, "enabled").flag("enabled") == Some(true);
        let cpu = options("cpu", "cputype");
        let memory_mib = parsed(options("memory", "current").get("current")).unwrap_or(512);
        Self {
            tags: words(live.get("tags"), &[';', ',', ' ']).map(str::to_lowercase).collect(),
            cores: parsed(live.get("cores")).unwrap_or(1),
            sockets: parsed(live.get("sockets")).unwrap_or(1),
            cpu_type: cpu.get("cputype").unwrap_or("kvm64").to_owned(),
            cpu_flags: words(cpu.get("flags"), &[';']).map(str::to_owned).collect(),
            numa: flag("numa"),
            memory_mib,
            balloon_mib: parsed(live.get("balloon")).unwrap_or(memory_mib),
            hugepages: live.get("hugepages").map(|size| match size {
                "2" => Hugepages::Small,
                "1024" => Hugepages::Large,
                _ => Hugepages::Any,
            }),
            machine: options("machine", "type").get("type").unwrap_or("pc").to_owned(),
            firmware: if live.get("bios") == Some("ovmf") { Firmware::Uefi } else { Firmware::Bios },
            tpm: live.get("tpmstate0").is_some(),
            agent: flag("agent"),
            start_on_boot: flag("onboot"),
            protection: self.protection.map(|_| flag("protection")),
            startup: self.startup.map(|_| {
                let [order, up_delay, down_delay] =
                    ["order", "up", "down"].map(|name| parsed(options("startup", "order").get(name)));
                Startup { order, up_delay, down_delay }
            }),
        }
    }

    /// The value of the `tags` key.
    pub fn tag_list(&self) -> Option<String> {
        Some(Vec::from_iter(self.tags.iter().cloned()).join(";")).filter(|tags| !tags.is_empty())
    }

    /// Whether they give this key its whole value.
    pub fn has_key(&self, key: &str) -> bool {
        matches!(self.entries().get(key), Some(Entry::Text(_)))
    }

    pub(super) fn entries(&self) -> BTreeMap<&'static str, Entry> {
        let flag = |on: bool| Entry::text(u8::from(on));
        let main = |name, value: &dyn ToString| Properties::default().with(name, Some(value.to_string()));
        let cpu_flags = Some(self.cpu_flags.join(";")).filter(|flags| !flags.is_empty());
        let hugepages = self.hugepages.map(|size| match size {
            Hugepages::Small => "2",
            Hugepages::Large => "1024",
            Hugepages::Any => "any",
        });
        let startup = self.startup.map(|Startup { order, up_delay, down_delay }| {
            let given = [("order", order), ("up", up_delay), ("down", down_delay)].into_iter();
            Vec::from_iter(given.filter_map(|(name, number)| Some(format!("{name}={}", number?)))).join(",")
        });
        let entries = [
            ("tags", self.tag_list().and_then(Entry::text)),
            ("cores", Entry::text(self.cores)),
            ("sockets", Entry::text(self.sockets)),
            ("cpu", Some(Entry::Options("cputype", main("cputype", &self.cpu_type).with("flags", cpu_flags)))),
            ("numa", flag(self.numa)),
            ("memory", Entry::text(self.memory_mib)),
            ("balloon", Entry::text(self.balloon_mib)),
            ("hugepages", hugepages.and_then(Entry::text)),
            ("machine", Some(Entry::Options("type", main("type", &self.machine)))),
            ("bios", Entry::text(if self.firmware == Firmware::Uefi { "ovmf" } else { "seabios" })),
            ("agent", Some(Entry::Options("enabled", main("enabled", &u8::from(self.agent))))),
            ("onboot", flag(self.start_on_boot)),
            ("protection", self.protection.and_then(flag)),
            ("startup", startup.filter(|text| !text.is_empty()).and_then(Entry::text)),
        ];
        entries.into_iter().filter_map(|(key, entry)| Some((key, entry?))).collect()
    }
}

fn parsed<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}

fn words<'a>(text: Option<&'a str>, separators: &'a [char]) -> impl Iterator<Item = &'a str> {
    text.unwrap_or_default().split(separators).filter(|word| !word.is_empty())
}
