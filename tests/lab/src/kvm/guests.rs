//! The lab's end: a VM and volumes of its own that mirror what a stand-in reports, for a guest to run on.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::link::{GuestState, Medium, Message};
use super::machine::{Machine, Options, is_cdrom};
use crate::factory::Image;
use crate::proxmox::Volume;
use crate::talos::System;
use crate::world::{Cause, Sim, World};

/// The storage of the mirrored volumes. Each is named after its VM and its medium's identity.
const STORAGE: &str = "kvm";

pub async fn serve(sim: Arc<Sim>, stream: TcpStream) {
    let (reader, mut writer) = stream.into_split();
    let mut lines = BufReader::new(reader).lines();
    let mut vm = None;
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(message) = serde_json::from_str(&line) else { break };
        let Some(state) = sim.change(|world| world.obey(&mut vm, message)) else { break };
        let reply = serde_json::to_string(&state).unwrap_or_default() + "\n";
        if writer.write_all(reply.as_bytes()).await.is_err() {
            break;
        }
    }
    if let Some(vm) = vm {
        sim.change(|world| world.power_off(vm, Cause::Api));
    }
}

impl World {
    fn obey(&mut self, vm: &mut Option<u32>, message: Message) -> Option<GuestState> {
        match message {
            Message::Hardware { machine, media } => {
                let id = machine.vm_id().ok()?;
                self.mirror(id, &machine, media);
                if vm.replace(id).is_none() {
                    self.power_on(id, Cause::Api);
                }
            }
            Message::PowerButton => self.press_power_button((*vm)?),
            Message::Reset => {
                self.count_reboot((*vm)?);
                self.restart((*vm)?, None);
            }
            Message::Look => {}
        }
        let id = (*vm)?;
        Some(GuestState { is_on: self.guests.contains_key(&id), interfaces: self.agent_interfaces(id) })
    }

    fn mirror(&mut self, id: u32, machine: &Machine, mut media: BTreeMap<String, Medium>) {
        let mut config = settings(machine);
        for (key, device) in machine.drives() {
            let file = media.remove(key).map_or("none".into(), |medium| self.mirror_volume(id, device, medium));
            config.insert(key.clone(), file + &drive_options(device));
        }
        let (host, is_new) = (self.pve.hosts[0].name.clone(), !self.guests.contains_key(&id));
        let vm = self.pve.vms.entry(id).or_default();
        // An id that Proxmox has given to another VM starts with a clean record.
        if is_new && vm.get("smbios1") != config.get("smbios1").map(String::as_str) {
            *vm = Default::default();
        }
        let is_reboot = is_new && vm.stopped_by_api;
        (vm.id, vm.host, vm.config, vm.command_line) = (id, host, config, machine.command_line.clone());
        if is_reboot {
            self.count_reboot(id);
        }
    }

    /// Returns the volume's id. A clone's disk has the identity of the original, and starts with what that holds.
    fn mirror_volume(&mut self, vm: u32, device: &Options, medium: Medium) -> String {
        let suffix = format!("-{}", medium.identity);
        let volid = format!("{STORAGE}:{vm}{suffix}");
        if let Some(known) = self.pve.volumes.values_mut().find(|volume| volume.volid == volid) {
            known.size = medium.size;
            return volid;
        }
        let original = self.pve.volumes.values().find(|volume| volume.volid.ends_with(&suffix));
        let system = match original {
            _ if is_cdrom(device) => None,
            Some(original) => original.system.clone(),
            None => Image::read(&medium.bytes).map(System::new),
        };
        let content = if is_cdrom(device) { "iso" } else { "images" }.into();
        let (size, bytes) = (medium.size, medium.bytes.into());
        self.pve.insert_volume(Volume { volid: volid.clone(), content, size, bytes, system, ..Volume::default() });
        volid
    }
}

/// What a guest can tell of the command line, drives apart, in the keys that the lab's own Proxmox uses.
fn settings(machine: &Machine) -> BTreeMap<String, String> {
    let mut config = BTreeMap::new();
    let mut set = |key: &str, value: Option<String>| config.extend(value.map(|value| (key.to_owned(), value)));
    set("name", machine.options("-name", "guest").remove("guest"));
    set("memory", machine.options("-m", "size").remove("size"));
    set("smbios1", machine.options("-smbios", "type").get("uuid").map(|uuid| format!("uuid={uuid}")));
    set("agent", machine.socket("qga0").map(|_| "1".into()));
    set("cpu", machine.values("-cpu").next().map(cpu_model));
    let has_flash = machine.nodes.contains_key("pflash0") || machine.values("-drive").any(|d| d.contains("if=pflash"));
    set("bios", has_flash.then(|| "ovmf".into()));

    let bootable =
        machine.devices.iter().filter_map(|(id, device)| Some((device.get("bootindex")?.parse().ok()?, &**id)));
    let order: BTreeMap<u32, &str> = bootable.collect();
    set("boot", Some(format!("order={}", Vec::from_iter(order.into_values()).join(";"))));

    for (id, device) in &machine.devices {
        let (Some(driver), Some(mac)) = (device.get("driver"), device.get("mac")) else { continue };
        let link_down = u8::from(machine.links_down.contains(id));
        set(id, Some(format!("{}={mac},link_down={link_down}", driver.trim_end_matches("-net-pci"))));
    }
    config
}

/// Proxmox spells its `x86-64-v2` models, and later ones, as an old model with more flags.
fn cpu_model(cpu: &str) -> String {
    let parts = Vec::from_iter(cpu.split(','));
    let is_v2 = ["+popcnt", "+pni", "+sse4.1", "+sse4.2", "+ssse3"].iter().all(|flag| parts.contains(flag));
    if is_v2 { "x86-64-v2" } else { parts[0] }.into()
}

fn drive_options(device: &Options) -> String {
    let options = [
        is_cdrom(device).then(|| ",media=cdrom".into()),
        device.get("serial").map(|serial| format!(",serial={serial}")),
        device.get("rotation_rate").map(|_| ",ssd=1".into()),
    ];
    options.into_iter().flatten().collect()
}
