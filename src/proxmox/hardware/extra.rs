//! Keys and options that are given as text. Each is compared by its own format, since Proxmox respells some.

use std::collections::BTreeSet;

use super::keys::{KeyUse, family, key_use};
use super::{Extra, Hardware, nic};
use crate::proxmox::cloud_init::{CloudInit, PASSWORD};
use crate::proxmox::property::same_value;
use crate::proxmox::{Properties, VmConfig};

/// What an EFI or TPM disk is made with. Another value would misdescribe the volume.
pub(super) const FIXED: [&str; 3] = ["efitype", "pre-enrolled-keys", "version"];

/// How the value of a key is written. A name is that of the option which may stand bare.
#[derive(Clone, Copy)]
enum Syntax {
    Text,
    /// It reads back as something else, so it is sent whenever its description changes.
    Opaque,
    /// Words in any order.
    Features,
    /// Options that make sense only together, and replace whatever is there.
    Whole(&'static str),
    /// Options that stand each by itself, beside those of others.
    Options(&'static str),
}

fn syntax(key: &str, value: &str) -> Syntax {
    match (key_use(key), family(key)) {
        (KeyUse::Shared { main, .. }, _) => Syntax::Options(main),
        (_, PASSWORD) => Syntax::Opaque,
        (_, "vmgenid") if value == "1" => Syntax::Opaque,
        (_, "hotplug") => Syntax::Features,
        (_, "usb") => Syntax::Whole("host"),
        (_, "startup") => Syntax::Whole("order"),
        (_, "audio" | "ipconfig" | "ivshmem" | "numa") => Syntax::Whole(""),
        (_, "vga" | "amd-sev" | "intel-tdx") => Syntax::Options("type"),
        (_, "watchdog") => Syntax::Options("model"),
        (_, "rng") => Syntax::Options("source"),
        (_, "virtiofs") => Syntax::Options("dirid"),
        (_, "smbios" | "cicustom" | "spice_enhancements") => Syntax::Options(""),
        _ => Syntax::Text,
    }
}

/// The name of a key's bare option, if each of its options stands by itself.
pub(super) fn main_option(key: &str) -> Option<&'static str> {
    if let Syntax::Options(main) = syntax(key, "") { Some(main) } else { None }
}

/// The options in the value of such a key.
pub fn options_of(key: &str, value: &str) -> Option<Properties> {
    let main = main_option(key)?;
    Some(if family(key) == "net" { nic::parse(value) } else { Properties::parse(value, main) })
}

/// What a value of `hotplug` lets a running VM take.
pub(in crate::proxmox) fn features(value: &str) -> BTreeSet<&str> {
    let words = if value == "1" { "network,disk,usb" } else { value };
    words.split([',', ';', ' ']).filter(|word| !["", "0"].contains(word)).collect()
}

/// The live values of the keys that are `wanted`, in that spelling where they mean the same. Of a key's options, only
/// those count that it has or was `known` with.
pub(super) fn observe(wanted: &Extra, known: &Extra, live: &VmConfig) -> Extra {
    let seen = |key: &String, sent: &String| {
        let (live, known) = (live.get(key)?, known.get(key));
        let (found, is_same) = match syntax(key, sent) {
            Syntax::Opaque => return known.cloned(),
            Syntax::Text if key == "sshkeys" => (live.to_owned(), CloudInit::reads_back_as(key, sent, live)),
            Syntax::Text => (live.to_owned(), same_value(sent, live)),
            Syntax::Features => (live.to_owned(), features(sent) == features(live)),
            Syntax::Whole(main) => {
                (live.to_owned(), Properties::parse(sent, main).means(&Properties::parse(live, main)))
            }
            Syntax::Options(main) => {
                let (sent, known) = (options_of(key, sent)?, known.and_then(|known| options_of(key, known)));
                let mut found = options_of(key, live)?;
                found.retain(|option| known.iter().chain([&sent]).any(|ours| ours.get(option).is_some()));
                (found.spell(main), sent.means(&found))
            }
        };
        Some(if is_same { sent.clone() } else { found }).filter(|text| !text.is_empty())
    };
    wanted.iter().filter_map(|(key, sent)| Some((key.clone(), seen(key, sent)?))).collect()
}

/// The same for the `extra` of a disk or a NIC.
pub(super) fn observe_options(known: &Extra, live: &Properties) -> Extra {
    let observed = known.iter().filter_map(|(option, sent)| {
        let live = live.get(option)?;
        Some((option.clone(), if same_value(sent, live) { sent.clone() } else { live.to_owned() }))
    });
    observed.collect()
}

impl Hardware {
    /// A key of `extra` that cannot stand beside the rest, with the end of a sentence that says why.
    pub fn extra_conflict(&self) -> Option<(&str, String)> {
        let own = Self { extra: Extra::new(), ..self.clone() }.entries();
        self.extra.iter().find_map(|(key, value)| {
            let why = match (key_use(key), own.get(key)) {
                (KeyUse::Shared { attribute, .. }, None) if self.state_disks().all(|(own, _)| own != *key) => {
                    format!("adds options to a device that the VM lacks. Describe that in `{attribute}` first")
                }
                (KeyUse::Shared { .. }, entry) => {
                    let (own, added) = (entry?.options()?, options_of(key, value)?);
                    let (option, _) = own.iter().find(|(option, _)| added.get(option).is_some())?;
                    format!("sets `{option}`, which the device has already; keep one of them")
                }
                (_, entry) => entry.map(|_| "is set by its own attribute too; keep one of them".to_owned())?,
            };
            Some((key.as_str(), why))
        })
    }

    /// The key and the option of an EFI or TPM disk that exists, and was made with another value than `extra` gives it.
    pub fn misdescribed(&self, live: &VmConfig) -> Option<(String, &'static str)> {
        self.state_disks().find_map(|(key, _)| {
            let (wanted, found) = (options_of(&key, self.extra.get(&key)?)?, options_of(&key, live.get(&key)?)?);
            let differs = |(option, default): &(&str, &str)| {
                wanted.get(option).is_some_and(|value| !same_value(value, found.get(option).unwrap_or(default)))
            };
            Some((key, FIXED.into_iter().zip(["2m", "0", "v1.2"]).find(differs)?.0))
        })
    }
}
