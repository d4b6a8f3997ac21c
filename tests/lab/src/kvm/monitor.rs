//! QEMU's monitor, as far as Proxmox uses it to start, stop, query and hot-plug a VM, and to grow and move its disks.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::image::Image;
use super::link::{Link, Medium, Message};
use super::machine::{Machine, Node, is_cdrom, options};
use super::tap::Tap;
use super::{Failure, Result};

/// The state of one stand-in.
pub struct Qemu {
    pub version: [u32; 3],
    pub machine: Machine,
    pub link: Link,
    pub taps: BTreeMap<String, Tap>,
    /// What each image held when it was opened. Deleting its file takes nothing from the guest.
    opened: BTreeMap<Image, Medium>,
    mirrors: BTreeMap<String, Mirror>,
    pub has_quit: bool,
}

/// A copy of a drive, which is made at once and then waits to take the drive's place.
struct Mirror {
    drive: String,
    becomes: Node,
    stays_until_dismissed: bool,
    is_concluded: bool,
}

#[derive(Deserialize)]
pub struct Command {
    pub execute: String,
    #[serde(default)]
    pub arguments: Value,
    #[serde(default)]
    id: Value,
}

pub fn serve(qemu: &Mutex<Qemu>, mut stream: &UnixStream) -> Result<()> {
    let greeting = json!({ "QMP": { "version": qemu.lock().version(), "capabilities": [] } });
    stream.write_all(format!("{greeting}\r\n").as_bytes())?;
    for command in serde_json::Deserializer::from_reader(stream).into_iter::<Command>() {
        let Command { execute, arguments, id } = command?;
        // Held until the reply is out, so that the process does not end before it has answered `quit`.
        let mut qemu = qemu.lock();
        let reply = match qemu.query(&execute).map_or_else(|| qemu.change(&execute, &arguments), Ok) {
            Ok(value) => json!({ "return": value, "id": id }),
            Err(Failure(why)) => json!({ "error": { "class": "GenericError", "desc": why }, "id": id }),
        };
        stream.write_all(format!("{reply}\r\n").as_bytes())?;
    }
    Ok(())
}

impl Qemu {
    pub fn new(version: [u32; 3], machine: Machine, link: Link) -> Self {
        let (taps, opened, mirrors) = Default::default();
        Self { version, machine, link, taps, opened, mirrors, has_quit: false }
    }

    /// Tells the lab what the guest has now.
    pub fn report(&mut self) -> Result<()> {
        let (mut media, mut opened) = (BTreeMap::new(), BTreeMap::new());
        for (id, device) in self.machine.drives() {
            let Some(image) = device.get("drive").and_then(|node| self.machine.image(node)) else { continue };
            let medium = match self.opened.get(&image) {
                Some(medium) => medium.clone(),
                None if is_cdrom(device) => image.read_as_cdrom()?,
                None => image.read_as_disk()?,
            };
            media.insert(id.clone(), medium.clone());
            opened.insert(image, medium);
        }
        self.opened = opened;
        self.link.send(&Message::Hardware { machine: Box::new(self.machine.clone()), media }).map(drop)
    }

    fn version(&self) -> Value {
        let [major, minor, micro] = self.version;
        json!({ "qemu": { "major": major, "minor": minor, "micro": micro }, "package": "talos-lab" })
    }

    fn query(&self, command: &str) -> Option<Value> {
        let machine = &self.machine;
        Some(match command {
            "qmp_capabilities" | "query-proxmox-support" | "query-balloon" | "query-migrate" => json!({}),
            "query-blockstats" | "query-mice" | "qom-list" => json!([]),
            "query-status" => json!({ "status": "running", "running": true }),
            "query-version" => self.version(),
            "query-machines" => json!([self.machine_type()]),
            "query-iothreads" => machine.iothreads.iter().map(|id| json!({ "id": id, "thread-id": 1 })).collect(),
            "query-pci" => {
                let on_pci = machine.devices.iter().filter(|(_, device)| device.contains_key("addr"));
                json!([{ "bus": 0, "devices": Value::from_iter(on_pci.map(|(id, _)| json!({ "qdev_id": id }))) }])
            }
            "query-block" => machine.drives().map(|(id, device)| self.block(id, device.get("drive"))).collect(),
            "query-named-block-nodes" => machine.nodes.keys().filter_map(|name| self.node(name)).collect(),
            "query-block-jobs" => {
                let job = |(id, mirror): (&String, &Mirror)| {
                    let status = if mirror.is_concluded { "concluded" } else { "ready" };
                    json!({ "type": "mirror", "device": id, "status": status, "ready": !mirror.is_concluded, "len": 1, "offset": 1 })
                };
                self.mirrors.iter().map(job).collect()
            }
            _ => return None,
        })
    }

    /// `q35` and `pc` stand for the newest version of each.
    fn machine_type(&self) -> Value {
        let asked = self.machine.options("-machine", "type").remove("type").unwrap_or_else(|| "pc".into());
        let (name, pve) = asked.split_once('+').unwrap_or((&asked, "pve0"));
        let [major, minor, _] = self.version;
        let name = match name {
            "pc" => format!("pc-i440fx-{major}.{minor}"),
            "q35" => format!("pc-q35-{major}.{minor}"),
            versioned => versioned.into(),
        };
        json!({ "name": name, "is-current": true, "pve-version": pve })
    }

    fn block(&self, id: &str, node: Option<&String>) -> Value {
        let backend = node.filter(|node| matches!(self.machine.nodes.get(*node), Some(Node::Drive(_))));
        json!({ "qdev": id, "device": backend.map_or("", String::as_str), "inserted": node.and_then(|node| self.node(node)) })
    }

    fn node(&self, name: &str) -> Option<Value> {
        let (driver, children) = match self.machine.nodes.get(name)? {
            Node::Drive(image) => (image.as_ref()?.format.as_str(), json!([])),
            Node::File { .. } => ("file", json!([])),
            Node::Layer { driver, child } => (driver.as_str(), json!([{ "child": "file", "node-name": child }])),
        };
        let size = self.machine.image(name).and_then(|image| Some(self.opened.get(&image)?.size));
        Some(json!({ "node-name": name, "drv": driver, "children": children, "image": { "virtual-size": size } }))
    }

    fn change(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let text = |name: &str| match arguments[name].as_str() {
            Some(text) => Ok(text.to_owned()),
            None => Err(Failure(format!("Parameter '{name}' is missing"))),
        };
        match command {
            "human-monitor-command" => return self.human(&text("command-line")?).map(Value::from),
            "quit" => self.has_quit = true,
            "system_powerdown" => drop(self.link.send(&Message::PowerButton)?),
            "system_reset" => drop(self.link.send(&Message::Reset)?),
            // Nothing that a simulated guest could notice.
            "balloon"
            | "qom-set"
            | "block_set_io_throttle"
            | "blockdev-open-tray"
            | "blockdev-close-tray"
            | "stop"
            | "cont" => {}
            "object-add" if arguments["qom-type"] == "iothread" => drop(self.machine.iothreads.insert(text("id")?)),
            "object-add" => {}
            "object-del" => drop(self.machine.iothreads.remove(&text("id")?)),
            "netdev_add" => drop(self.taps.insert(text("id")?, Tap::open(text("ifname")?, &text("script")?)?)),
            "netdev_del" => drop(self.taps.remove(&text("id")?)),
            "blockdev-add" => drop(self.machine.add_node(arguments)?),
            "blockdev-del" => self.remove_node(&text("node-name")?)?,
            "blockdev-mirror" => {
                let becomes = Node::Layer { driver: "throttle".into(), child: text("target")? };
                self.mirror(text("job-id")?, text("device")?, self.image(&text("target")?)?, becomes, arguments)?;
            }
            "drive-mirror" => {
                let path = text("target")?.trim_start_matches("zeroinit:").to_owned();
                let target = Image { path, format: text("format")? };
                self.mirror(text("device")?, text("device")?, target.clone(), Node::Drive(Some(target)), arguments)?;
            }
            "block-job-cancel" => drop(self.conclude(&text("device")?)?),
            "job-dismiss" => drop(self.mirrors.remove(&text("id")?)),
            _ => {
                self.change_hardware(command, arguments, text)?;
                self.report()?;
            }
        }
        Ok(json!({}))
    }

    /// The commands that the guest notices.
    fn change_hardware(
        &mut self,
        command: &str,
        arguments: &Value,
        text: impl Fn(&str) -> Result<String>,
    ) -> Result<()> {
        match command {
            "set_link" if arguments["up"] == true => drop(self.machine.links_down.remove(&text("name")?)),
            "set_link" => drop(self.machine.links_down.insert(text("name")?)),
            "eject" => self.load(&text("id")?, None)?,
            "blockdev-change-medium" => {
                self.load(&text("id")?, Some(Image { path: text("filename")?, format: text("format")? }))?;
            }
            "blockdev-remove-medium" => drop(self.device(&text("id")?)?.remove("drive")),
            "blockdev-insert-medium" => drop(self.device(&text("id")?)?.insert("drive".into(), text("node-name")?)),
            "block_resize" => {
                let image = self.image(&text("node-name").or_else(|_| text("device"))?)?;
                image.grow(arguments["size"].as_u64().unwrap_or_default())?;
                self.opened.remove(&image);
            }
            "job-complete" | "block-job-complete" => {
                let (drive, becomes) = self.conclude(&text("id").or_else(|_| text("device"))?)?;
                self.machine.nodes.insert(drive, becomes);
            }
            _ => return Err(Failure(format!("The command {command} has not been found"))),
        }
        Ok(())
    }

    fn human(&mut self, line: &str) -> Result<&'static str> {
        let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
        match command {
            "device_add" => self.machine.add_device(options(rest, "driver")),
            "device_del" => drop(self.machine.devices.remove(rest)),
            "drive_add" => self.machine.add_drive(rest.trim_start_matches("auto ").trim_matches('"')),
            "drive_del" => drop(self.machine.nodes.remove(rest)),
            _ => return Err(Failure(format!("unknown command: '{command}'"))),
        }
        self.report()?;
        Ok(if command == "drive_add" { "OK\r\n" } else { "" })
    }

    fn device(&mut self, id: &str) -> Result<&mut super::machine::Options> {
        self.machine.devices.get_mut(id).ok_or_else(|| Failure(format!("Device '{id}' not found")))
    }

    fn image(&self, node: &str) -> Result<Image> {
        self.machine.image(node).ok_or_else(|| Failure(format!("Cannot find device='' nor node-name='{node}'")))
    }

    /// Changes the medium of a CD-ROM drive that has a `-drive`.
    fn load(&mut self, id: &str, image: Option<Image>) -> Result<()> {
        let node = self.device(id)?.get("drive").cloned().ok_or_else(|| Failure(format!("'{id}' has no drive")))?;
        self.machine.nodes.insert(node, Node::Drive(image));
        Ok(())
    }

    fn remove_node(&mut self, name: &str) -> Result<()> {
        if self.machine.drives().any(|(_, device)| device.get("drive").is_some_and(|node| node == name)) {
            return Err(Failure(format!("Node {name} is in use")));
        }
        let removed = self.machine.nodes.remove(name);
        removed.map(drop).ok_or_else(|| Failure(format!("Failed to find node with node-name='{name}'")))
    }

    fn mirror(&mut self, job: String, drive: String, target: Image, becomes: Node, arguments: &Value) -> Result<()> {
        self.image(&drive)?.copy_to(&target)?;
        let stays_until_dismissed = arguments["auto-dismiss"] == false;
        self.mirrors.insert(job, Mirror { drive, becomes, stays_until_dismissed, is_concluded: false });
        Ok(())
    }

    /// Ends a mirror, and returns its drive with what that would become.
    fn conclude(&mut self, job: &str) -> Result<(String, Node)> {
        let mirror = self.mirrors.remove(job).ok_or_else(|| Failure(format!("Block job '{job}' not found")))?;
        let outcome = (mirror.drive.clone(), mirror.becomes.clone());
        if mirror.stays_until_dismissed {
            self.mirrors.insert(job.into(), Mirror { is_concluded: true, ..mirror });
        }
        Ok(outcome)
    }
}
