//! Talos, on a disk and running.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Folder;
use super::etcd::SavedEtcd;
use crate::control::Outcome;
use crate::factory::Image;
use crate::talos::{Api, Config, Membership, Os, Seed, Stage, System, Version};
use crate::world::World;

/// A build of Talos, by the name of its installer.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Build(String);

impl Build {
    pub fn of(world: &World, image: &Image) -> Self {
        let (platform, variant) = (image.platform.name(), if image.secure_boot { "-secureboot" } else { "" });
        let repository = match &image.schematic {
            Some(schematic) => format!("{}/{platform}-installer{variant}/{}", world.addresses.factory(), schematic.id),
            None => "ghcr.io/siderolabs/installer".into(),
        };
        Self(format!("{repository}:{}", image.version))
    }

    pub fn image(&self, world: &World) -> Outcome<Image> {
        world.factory.installer(&self.0).ok_or_else(|| format!("there is no installer {}", self.0))
    }
}

/// What a system disk holds.
#[derive(Serialize, Deserialize)]
pub struct Installation {
    build: Build,
    /// In the other boot slot.
    previous: Option<Build>,
    /// A file of the folder.
    config: Option<String>,
    last_seed: Option<LastSeed>,
    etcd_member: Option<u64>,
}

/// What Talos remembers of a seed for boots without one.
#[derive(Serialize, Deserialize)]
struct LastSeed {
    hostname: Option<String>,
    instance_id: String,
    network_config: String,
}

impl Installation {
    pub fn of(world: &World, system: &System, name: &str, folder: &Folder) -> Outcome<Self> {
        if system.staged.is_some() || system.snapshot.is_some() {
            return Err(format!("{name} holds a staged upgrade or a snapshot"));
        }
        Ok(Self {
            build: Build::of(world, &system.image),
            previous: system.previous.as_ref().map(|image| Build::of(world, image)),
            config: system.config.as_ref().map(|config| write_config(config, name, folder)).transpose()?,
            last_seed: system.platform.as_ref().map(|platform| LastSeed {
                hostname: platform.network.hostname.clone(),
                instance_id: platform.instance_id.clone(),
                network_config: platform.network_config.clone(),
            }),
            etcd_member: system.etcd.map(|membership| membership.member),
        })
    }

    pub fn system(&self, world: &World, etcds: &[SavedEtcd], folder: &Folder) -> Outcome<System> {
        let mut system = System::new(self.build.image(world)?);
        let version = system.image.version;
        system.previous = self.previous.as_ref().map(|build| build.image(world)).transpose()?;
        system.config = self.config.as_ref().map(|file| read_config(file, version, folder)).transpose()?;
        if let Some(seed) = &self.last_seed {
            let meta_data = json!({ "hostname": seed.hostname, "instance-id": seed.instance_id }).to_string();
            let files = [("meta-data", meta_data), ("network-config", seed.network_config.clone())];
            system.platform = Seed(files.map(|(name, text)| (name.into(), text.into())).into()).platform(version)?;
        }
        if let Some(member) = self.etcd_member {
            let etcd = etcds.iter().position(|etcd| etcd.has(member));
            system.etcd = Some(Membership { etcd: etcd.ok_or(format!("no etcd has the member {member}"))?, member });
        }
        Ok(system)
    }
}

/// One boot of Talos.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    boot_id: String,
    progress: Progress,
    /// A file of the folder, if the config in effect is not the one on the disk.
    active_config: Option<String>,
}

#[derive(PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    /// Its API is closed, as a worker's is before the bootstrap.
    Silent,
    /// In maintenance mode, or with a config and a condition that is not met.
    Answering,
    /// With every condition met, and a Node.
    Ready,
}

impl Progress {
    /// Absent while it is on its way up or down.
    fn of(world: &World, vm: u32) -> Option<Self> {
        let os = world.os(vm)?;
        let is_ready = world.kubernetes_node(vm).is_some() && world.unmet_conditions(vm).is_empty();
        match os.stage {
            Stage::Maintenance => Some(Self::Answering),
            Stage::Running if is_ready => Some(Self::Ready),
            Stage::Booting | Stage::Running if os.services_up => {
                Some(if matches!(os.api, Api::Closed) { Self::Silent } else { Self::Answering })
            }
            _ => None,
        }
    }
}

impl Boot {
    pub fn of(world: &World, vm: u32, os: &Os, folder: &Folder) -> Outcome<Self> {
        let system = world.system(vm);
        if system.is_some_and(|system| Build::of(world, &system.image) != Build::of(world, &os.image)) {
            return Err(format!("VM {vm} has yet to boot its upgrade"));
        }
        let saved = system.and_then(|system| system.config.as_ref());
        let active = os.config.as_ref().filter(|active| saved.is_some_and(|saved| saved.text != active.text));
        Ok(Self {
            boot_id: os.boot_id.clone(),
            progress: Progress::of(world, vm).ok_or_else(|| format!("VM {vm} is {}", os.stage.name()))?,
            active_config: active.map(|config| write_config(config, &format!("vm-{vm}-active"), folder)).transpose()?,
        })
    }

    pub fn is_back(&self, world: &World, vm: u32) -> bool {
        Progress::of(world, vm).is_some_and(|progress| progress >= self.progress)
    }

    /// Makes the boot that has just ended into the one that was saved.
    pub fn resume(&self, world: &mut World, vm: u32, folder: &Folder) -> Outcome {
        let os = world.os_mut(vm).ok_or_else(|| format!("VM {vm} runs no Talos"))?;
        os.boot_id.clone_from(&self.boot_id);
        if let Some(file) = &self.active_config {
            let active = read_config(file, os.version(), folder)?;
            os.persisted = os.booted_with.replace(active.clone());
            world.activate_config(vm, active);
        }
        Ok(())
    }
}

fn write_config(config: &Config, name: &str, folder: &Folder) -> Outcome<String> {
    let file = format!("machines/{name}.yaml");
    folder.write(&file, &config.text).map(|()| file)
}

fn read_config(file: &str, version: Version, folder: &Folder) -> Outcome<Arc<Config>> {
    match Config::load(&folder.read_text(file)?, version) {
        Ok(Some(config)) => Ok(config),
        Ok(None) => Err(format!("{file} is no machine config")),
        Err(why) => Err(format!("Talos {version} refuses {file}: {why:?}")),
    }
}
