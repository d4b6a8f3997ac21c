//! Disks and files.

use serde::{Deserialize, Serialize};

use super::etcd::SavedEtcd;
use super::talos::{Build, Installation};
use super::{Folder, text};
use crate::control::Outcome;
use crate::digest::sha256;
use crate::factory::{FileName, Format, Image};
use crate::proxmox::Volume;
use crate::world::World;

#[derive(Serialize, Deserialize)]
pub struct SavedVolume {
    volid: String,
    /// Absent if every host sees it.
    host: Option<String>,
    content: String,
    size: u64,
    ctime: i64,
    vmid: Option<u32>,
    /// No client may delete it.
    foreign: bool,
    holds: Contents,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Contents {
    Nothing,
    /// The bytes in this file of the folder.
    Bytes(String),
    /// What the factory serves under this name.
    Artifact {
        build: Build,
        name: String,
    },
    Talos(Installation),
}

impl SavedVolume {
    pub fn of(world: &World, volume: &Volume, folder: &Folder) -> Outcome<Self> {
        let holds = match (&volume.system, Image::read(&volume.bytes)) {
            (Some(system), _) => {
                let name = volume.volid.rsplit([':', '/']).next().unwrap_or_default();
                Contents::Talos(Installation::of(world, system, name, folder)?)
            }
            (None, Some(image)) => {
                let extension = match Format::of(&volume.bytes) {
                    Format::Iso => "iso",
                    Format::Raw => "raw",
                    Format::Qcow2 => "qcow2",
                };
                let name = format!("{}-amd64.{extension}", image.platform.name());
                Contents::Artifact { build: Build::of(world, &image), name }
            }
            (None, None) if volume.bytes.is_empty() => Contents::Nothing,
            (None, None) => {
                // By content, since every disk that was imported from a file has its bytes.
                let name = format!("files/{}", &sha256(&volume.bytes)[..12]);
                folder.write(&name, &volume.bytes)?;
                Contents::Bytes(name)
            }
        };
        Ok(Self {
            volid: volume.volid.clone(),
            host: volume.host.clone(),
            content: volume.content.clone(),
            size: volume.size,
            ctime: volume.created,
            vmid: volume.owner,
            foreign: volume.foreign,
            holds,
        })
    }

    pub fn restore(&self, world: &mut World, etcds: &[SavedEtcd], folder: &Folder) -> Outcome {
        let (bytes, system) = match &self.holds {
            Contents::Nothing => (Vec::new(), None),
            Contents::Bytes(name) => (folder.read(name)?, None),
            Contents::Artifact { build, name } => {
                let file = FileName::parse(name).ok_or_else(|| format!("the factory serves no {name}"))?;
                (build.image(world)?.render(&file), None)
            }
            Contents::Talos(installation) => (Vec::new(), Some(installation.system(world, etcds, folder)?)),
        };
        let host = self.host.as_deref().unwrap_or_default();
        world.pve.write_file(host, &self.volid, bytes.into()).map_err(text)?;
        let (id, _) = world.pve.find_volume(host, &self.volid).ok_or("the volume vanished")?;
        world.pve.volumes.entry(id).and_modify(|volume| {
            (volume.host, volume.content) = (self.host.clone(), self.content.clone());
            (volume.size, volume.created) = (self.size, self.ctime);
            (volume.owner, volume.foreign, volume.system) = (self.vmid, self.foreign, system);
        });
        Ok(())
    }
}
