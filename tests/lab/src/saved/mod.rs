//! Saving a site to a folder, and bringing another lab to the same moment.
//!
//! A folder says what an administrator could find out, and nothing of how the lab models it. Folders are checked in and
//! never written again, so a new field needs a default, and no field is renamed.
//!
//! | Path | Holds |
//! |---|---|
//! | `site.json` | Hosts, storages, volumes, what runs in each VM, etcd's members and the Nodes |
//! | `vms/ID.conf` | A VM's configuration, with its notes as comments |
//! | `machines/*.yaml` | Machine configs |
//! | `files/*` | The bytes of files that the factory did not build |

mod datacenter;
mod etcd;
mod talos;
mod vm;
mod volume;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::datacenter::SavedDatacenter;
use self::etcd::SavedEtcd;
use self::vm::SavedVm;
use self::volume::SavedVolume;
use crate::control::Outcome;
use crate::world::{TICK, World};
use crate::{Lab, Options};

/// Far beyond a boot, also on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// A site as [`Lab::save`] left it in a folder.
pub struct SavedSite {
    folder: Folder,
    site: Site,
}

#[derive(Serialize, Deserialize)]
struct Site {
    datacenter: SavedDatacenter,
    volumes: Vec<SavedVolume>,
    vms: BTreeMap<u32, SavedVm>,
    etcds: Vec<SavedEtcd>,
}

struct Folder(PathBuf);

impl SavedSite {
    /// Reads a folder.
    #[track_caller]
    pub fn open(path: &Path) -> Self {
        let folder = Folder(path.into());
        match folder.read("site.json").and_then(|json| serde_json::from_slice(&json).map_err(text)) {
            Ok(site) => Self { folder, site },
            Err(why) => panic!("{} is no saved site: {why}", path.display()),
        }
    }

    /// `options` with the site's subnet, hosts, storages, pools and mappings.
    pub fn options(&self, options: Options) -> Options {
        self.site.datacenter.options(options)
    }
}

impl Site {
    fn of(world: &World, folder: &Folder) -> Outcome<Self> {
        let volumes = world.pve.volumes.values().map(|volume| SavedVolume::of(world, volume, folder));
        let vms = world.pve.vms.values().map(|vm| Ok((vm.id, SavedVm::of(world, vm, folder)?)));
        Ok(Self {
            datacenter: SavedDatacenter::of(world)?,
            volumes: volumes.collect::<Outcome<_>>()?,
            vms: vms.collect::<Outcome<_>>()?,
            etcds: world.etcds.iter().filter(|etcd| etcd.has_data()).map(SavedEtcd::of).collect::<Outcome<_>>()?,
        })
    }

    fn restore(&self, world: &mut World, folder: &Folder) -> Outcome {
        self.datacenter.restore(world)?;
        self.volumes.iter().try_for_each(|volume| volume.restore(world, &self.etcds, folder))?;
        self.etcds.iter().try_for_each(|etcd| etcd.restore(world))?;
        self.vms.iter().try_for_each(|(&id, vm)| vm.restore(world, id, folder))?;
        world.refresh_listing(Instant::now());
        Ok(())
    }
}

impl Lab {
    /// Writes the site into a folder. It has to be at rest: no node on its way up or down, and no change pending.
    /// Faults, alarms, records, pods and the objects of Kubernetes other than Nodes are left out.
    #[track_caller]
    pub fn save(&self, path: &Path) {
        let folder = Folder(path.into());
        self.by_hand(|world| {
            let json = serde_json::to_string_pretty(&Site::of(world, &folder)?).map_err(text)?;
            folder.write("site.json", json + "\n")
        });
    }

    /// Fills a new lab that was started with [`SavedSite::options`], and returns once each guest is as far as it was.
    #[track_caller]
    pub fn restore(&self, SavedSite { folder, site }: &SavedSite) {
        self.by_hand(|world| site.restore(world, folder));
        let start = Instant::now();
        while let Some((id, _)) = self.sim.read(|world| site.vms.iter().find(|&(&id, vm)| !vm.is_back(world, id))) {
            assert!(start.elapsed() < PATIENCE, "VM {id} does not get as far as it was");
            std::thread::sleep(TICK);
        }
        self.by_hand(|world| site.vms.iter().try_for_each(|(&id, vm)| vm.resume(world, id, folder)));
    }
}

impl Folder {
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Outcome {
        let path = self.0.join(name);
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(&self.0)).and_then(|()| std::fs::write(&path, bytes));
        written.map_err(|error| format!("writing {name}: {error}"))
    }

    fn read(&self, name: &str) -> Outcome<Vec<u8>> {
        std::fs::read(self.0.join(name)).map_err(|error| format!("reading {name}: {error}"))
    }

    fn read_text(&self, name: &str) -> Outcome<String> {
        String::from_utf8(self.read(name)?).map_err(text)
    }
}

fn text(error: impl Display) -> String {
    error.to_string()
}
