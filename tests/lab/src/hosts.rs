//! Looking into the hosts' networks and the guests' seeds, and meddling with the former.

use std::collections::BTreeMap;

use crate::Lab;
use crate::talos::iso;
use crate::world::World;

impl Lab {
    /// The settings of an interface that is in effect on a host, as the API names them.
    pub fn interface(&self, host: &str, name: &str) -> Option<BTreeMap<String, String>> {
        self.sim.read(|world| world.pve.host(host)?.interfaces.get(name).cloned())
    }

    /// Stages a bridge on a host without applying it, as someone at its web interface would; `None` reverts.
    pub fn stage_bridge(&self, host: &str, name: Option<&str>) {
        self.sim.note(|world| {
            for host in world.pve.hosts.iter_mut().filter(|known| known.name == host) {
                match name {
                    Some(name) => drop(host.staging().insert(name.into(), [("type".into(), "bridge".into())].into())),
                    None => host.staged = None,
                }
            }
        });
    }

    /// The files on the `cidata` volume of the VM with this name: its cloud-init drive as last built, or a seed ISO.
    pub fn seed(&self, name: &str) -> Option<BTreeMap<String, String>> {
        self.sim.read(|world| world.seed_files(world.find(name)?))
    }

    /// The files of the last seed that the VM with this name had in a drive as it started or restarted.
    pub fn last_seed(&self, name: &str) -> Option<BTreeMap<String, String>> {
        self.sim.read(|world| world.pve.vms.get(&world.find(name)?)?.last_seed.clone())
    }
}

impl World {
    fn seed_files(&self, vm: u32) -> Option<BTreeMap<String, String>> {
        let vm = self.pve.vms.get(&vm)?;
        let files = vm.drives().iter().find_map(|(_, _, drive)| match drive.is_cloud_init() {
            true => Some(vm.cloud_init.clone()),
            false => iso::read(&self.pve.find_volume(&vm.host, &drive.file)?.1.bytes)
                .filter(|iso| iso.label == "cidata")
                .map(|iso| iso.files),
        })?;
        Some(files.into_iter().map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes).into_owned())).collect())
    }

    pub fn remember_seed(&mut self, vm: u32) {
        if let (Some(files), Some(vm)) = (self.seed_files(vm), self.pve.vms.get_mut(&vm)) {
            vm.last_seed = Some(files);
        }
    }
}
