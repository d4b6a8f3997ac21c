//! QEMU's picture of a VM: the devices and block nodes of its command line, and those plugged in since.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::image::Image;
use super::{Failure, Result};
use crate::proxmox::Props;

/// The options of a `-device`, `-netdev` or the like, by name.
pub type Options = BTreeMap<String, String>;

/// Splits `VALUE,KEY=VALUE`, where a bare first value belongs to `first`.
pub fn options(text: &str, first: &str) -> Options {
    Props::read(text, first).0
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// As Proxmox gave it, without the program's name.
    pub command_line: Vec<String>,
    /// By id. Those that have none cannot be addressed, and are left out.
    pub devices: BTreeMap<String, Options>,
    /// The ids of the NICs whose cable is pulled.
    pub links_down: BTreeSet<String>,
    pub iothreads: BTreeSet<String>,
    pub nodes: BTreeMap<String, Node>,
}

/// One layer of a drive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    /// A `-drive`, which is all layers in one. That of an empty CD-ROM has no image.
    Drive(Option<Image>),
    File {
        path: String,
    },
    /// A format or a filter, on top of another node.
    Layer {
        driver: String,
        child: String,
    },
}

impl Machine {
    pub fn parse(command_line: Vec<String>) -> Result<Self> {
        let mut machine = Self::default();
        for [flag, value] in command_line.array_windows() {
            match flag.as_str() {
                "-device" => machine.add_device(options(value, "driver")),
                "-readconfig" => machine.add_devices_of(&std::fs::read_to_string(value)?),
                "-drive" => machine.add_drive(value),
                "-blockdev" => drop(machine.add_node(&serde_json::from_str(value)?)?),
                "-object" if value.starts_with("iothread,") => {
                    machine.iothreads.extend(options(value, "type").remove("id"));
                }
                _ => {}
            }
        }
        Ok(Self { command_line, ..machine })
    }

    /// What follows each use of a flag.
    pub fn values(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.command_line.array_windows().filter(move |[own, _]| own == flag).map(|[_, value]| value.as_str())
    }

    /// The options of a flag that is used once.
    pub fn options(&self, flag: &str, first: &str) -> Options {
        options(self.values(flag).next().unwrap_or_default(), first)
    }

    pub fn vm_id(&self) -> Result<u32> {
        self.values("-id").find_map(|id| id.parse().ok()).ok_or_else(|| Failure("no -id: this is not a VM".into()))
    }

    /// The socket behind a character device.
    pub fn socket(&self, id: &str) -> Option<String> {
        let mut devices = self.values("-chardev").map(|value| options(value, "backend"));
        devices.find(|device| device.get("id").is_some_and(|own| own == id))?.remove("path")
    }

    pub fn add_device(&mut self, device: Options) {
        if let Some(id) = device.get("id").cloned() {
            self.devices.insert(id, device);
        }
    }

    /// Adds the `[device "ID"]` sections of a config file. That is where a q35 machine gets its PCI bridges.
    fn add_devices_of(&mut self, config: &str) {
        for (id, body) in config.split("[device \"").skip(1).filter_map(|section| section.split_once("\"]")) {
            let lines = body.lines().map(str::trim).take_while(|line| !line.starts_with('['));
            let pairs = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
            let device = pairs.map(|(key, value)| (key.trim().into(), value.trim().trim_matches('"').into()));
            self.devices.insert(id.into(), device.collect());
        }
    }

    pub fn add_drive(&mut self, text: &str) {
        let mut drive = options(text, "file");
        let format = drive.remove("format").unwrap_or_else(|| "raw".into());
        let image = drive.remove("file").map(|path| Image { path, format });
        if let Some(id) = drive.remove("id") {
            self.nodes.insert(id, Node::Drive(image));
        }
    }

    /// Adds a `-blockdev` with the nodes below it, and returns its name.
    pub fn add_node(&mut self, node: &Value) -> Result<String> {
        let driver = node["driver"].as_str().ok_or_else(|| Failure("Parameter 'driver' is missing".into()))?;
        let added = match node["filename"].as_str() {
            Some(path) => Node::File { path: path.into() },
            None => Node::Layer { driver: driver.into(), child: self.add_node(&node["file"])? },
        };
        let name = node["node-name"].as_str().map_or_else(|| format!("#block{}", fastrand::u32(..)), String::from);
        match self.nodes.insert(name.clone(), added) {
            Some(_) => Err(Failure(format!("Duplicate nodes with node-name='{name}'"))),
            None => Ok(name),
        }
    }

    /// The image at the bottom of a node.
    pub fn image(&self, node: &str) -> Option<Image> {
        match self.nodes.get(node)? {
            Node::Drive(image) => image.clone(),
            Node::File { path } => Some(Image { path: path.clone(), format: "raw".into() }),
            Node::Layer { driver, child } if ["qcow2", "vmdk"].contains(&driver.as_str()) => {
                Some(Image { format: driver.clone(), ..self.image(child)? })
            }
            Node::Layer { child, .. } => self.image(child),
        }
    }

    /// The disks and CD-ROM drives. Proxmox gives each the id of its key, such as `virtio0`.
    pub fn drives(&self) -> impl Iterator<Item = (&String, &Options)> {
        self.devices.iter().filter(|(_, device)| device.contains_key("drive") || is_cdrom(device))
    }
}

pub fn is_cdrom(device: &Options) -> bool {
    device.get("driver").is_some_and(|driver| driver.ends_with("-cd"))
}
