//! The attributes that are one of a VM's [`Settings`] each.
//!
//! A row here is an attribute's schema, default, parser and inheritance. Its Proxmox key is in
//! `proxmox::hardware::settings`, and what changing it takes in `lifecycle::decide::diff`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

use super::inherit::Place;
use super::row::{Row, flag, name, number};
use crate::plugin::attributes::{Attributes, attributes, object, optional, string_set, strings};
use crate::proxmox::hardware::{Firmware, Hugepages, Settings, Startup};
use crate::resources::support::syntax::word;
use crate::resources::support::{Input, Number, Text, Texts, Unset, maybe_text, text, texts};

macro_rules! settings {
    ($($name:ident: $value:ty => $parsed:ty = $row:expr;)+) => {
        #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct SettingsModel {
            $(pub $name: Value<$value>,)+
        }

        $(fn $name() -> Row<$value, $parsed> { $row })+

        impl SettingsModel {
            pub fn attributes() -> Attributes {
                attributes([$((stringify!($name), $name().attribute())),+])
            }

            /// Fills in the defaults.
            pub fn fill(&mut self) {
                $(self.$name.inherit(&$name().default);)+
            }

            pub fn parse(&self, input: &mut Input<'_>) -> Option<Settings> {
                $(let $name = ($name().read)(&mut input.at(stringify!($name)), &self.$name);)+
                Some(Settings { $($name: $name?),+ })
            }

            /// Brings a state that stands for `known` up to what was `seen`.
            pub fn record(&mut self, known: &Settings, seen: &Settings) {
                $(if known.$name != seen.$name || !$name().default.is_null() {
                    self.$name = ($name().show)(&seen.$name);
                })+
            }

            pub fn places(&mut self) -> Vec<Place<'_>> {
                vec![$((stringify!($name).to_owned(), !$name().default.is_null(), &mut self.$name)),+]
            }
        }
    };
}

settings! {
    tags: Vec<Text> => BTreeSet<String> = Row::new(string_set(), "Proxmox tags. Default: none.", read_tags, |tags| texts(tags));
    cores: i64 => u32 = number(1..=8192, "CPU cores per socket. Default: `2`.").or(2);
    sockets: i64 => u32 = number(1..=64, "CPU sockets. Default: `1`.").or(1);
    cpu_type: String => String = name(
        "-_.",
        "The QEMU CPU model, such as `host`. Talos needs at least x86-64-v2. Default: `x86-64-v2-AES`.",
    ).or("x86-64-v2-AES");
    cpu_flags: Vec<Text> => Vec<String> = Row::new(
        strings(),
        "CPU flags, such as `+pdpe1gb`. Default: none.",
        |input, flags| input.each_checked(flags, check_cpu_flag),
        |flags| texts(flags),
    );
    numa: bool => bool = flag("Whether the guest sees a NUMA topology. Default: `false`.").or(false);
    memory_mib: i64 => u32 = number(16..=1 << 26, "Memory in MiB. Default: `4096`.").or(4096);
    balloon_mib: i64 => u32 = number(
        0..=1 << 26,
        "The least memory that ballooning leaves the guest, in MiB. Default: `0`, no ballooning.",
    ).or(0);
    hugepages: String => Option<Hugepages> = Row::new(
        AttributeType::String,
        "Back memory with huge pages: `2MiB`, `1GiB` or `any`. Needs `numa`, and a login as `root@pam`. Default: none.",
        |input, size| input.optional(size, Input::parse),
        |size| maybe_text(*size),
    );
    machine: String => String = name("-.+", "The QEMU machine type. Default: `q35`.").or("q35");
    firmware: String => Firmware = Row::new(
        AttributeType::String,
        "`bios` or `uefi`. Default: `bios`, or `uefi` with `secure_boot`.",
        |input, firmware| input.parse(firmware),
        |firmware| text(firmware),
    ).or("bios");
    tpm: bool => bool = flag("Whether it has a TPM 2.0. Default: `false`.").or(false);
    agent: bool => bool = flag(
        "Whether it has a channel for the QEMU guest agent. With DHCP, the apply then waits for the agent to report an \
         address. Default: `false`.",
    ).or(false);
    start_on_boot: bool => bool = flag("Whether the host starts it when it boots. Default: `true`.").or(true);
    protection: bool => Option<bool> = Row::new(
        AttributeType::Bool,
        "Whether Proxmox refuses to remove the VM or a disk of it. A plan that would do either fails. Default: what \
         Proxmox has, which is off once this was set and removed.",
        |input, flag| input.optional(flag, |_, flag| flag.as_option()),
        |flag| (*flag).into(),
    );
    startup: StartupModel => Option<Startup> = Row::new(
        StartupModel::kind(),
        "When the host starts and stops it among its guests. Needs the privilege `Sys.Modify` on `/`. Default: what \
         Proxmox has, which is nothing once this was set and removed.",
        |input, startup| input.optional(startup, |input, startup| StartupModel::parse(input.known(startup)?, input)),
        |startup| startup.map(StartupModel::from).into(),
    );
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StartupModel {
    order: Number,
    up_delay: Number,
    down_delay: Number,
}

impl StartupModel {
    fn kind() -> AttributeType {
        let number = |about| optional(AttributeType::Number, about);
        object([
            ("order", number("Lower numbers start first and stop last. Default: after all guests that have one.")),
            ("up_delay", number("Seconds that the host waits before it starts the next guest. Default: none.")),
            ("down_delay", number("Seconds that it gets to shut down when the host does. Default: Proxmox's.")),
        ])
    }

    fn parse(&self, input: &mut Input<'_>) -> Option<Startup> {
        let mut read = |name, value| input.at(name).maybe_number(value, 0..=999_999_999);
        let (order, up_delay) = (read("order", &self.order), read("up_delay", &self.up_delay));
        Some(Startup { down_delay: read("down_delay", &self.down_delay)?, order: order?, up_delay: up_delay? })
    }
}

impl From<Startup> for StartupModel {
    fn from(Startup { order, up_delay, down_delay }: Startup) -> Self {
        let [order, up_delay, down_delay] = [order, up_delay, down_delay].map(|number| number.map(i64::from).into());
        Self { order, up_delay, down_delay }
    }
}

fn read_tags(input: &mut Input<'_>, tags: &Texts) -> Option<BTreeSet<String>> {
    Some(input.each_checked(tags, check_tag)?.iter().map(|tag| tag.to_lowercase()).collect())
}

fn check_tag(tag: &str) -> Result<(), String> {
    word("_+.-")(tag)?;
    if tag.starts_with(['+', '.', '-']) {
        Err("begin it with a letter, a digit or an underscore".to_owned())
    } else {
        Ok(())
    }
}

fn check_cpu_flag(flag: &str) -> Result<(), String> {
    word("-_.")(flag.strip_prefix(['+', '-']).ok_or("begin it with + or -, as in +aes")?)
}
