//! Data on disks, by which a test tells a disk from a blank one with its serial.

use crate::Lab;
use crate::proxmox::VolumeId;
use crate::world::World;

impl World {
    fn disk_with_serial(&self, name: &str, serial: &str) -> Option<VolumeId> {
        let vm = self.pve.vms.get(&self.find(name)?)?;
        let (.., drive) = vm.drives().into_iter().find(|(.., drive)| drive.options.get("serial") == Some(serial))?;
        Some(self.pve.find_volume(&vm.host, &drive.file)?.0)
    }
}

impl Lab {
    /// Overwrites the disk with this serial in a VM. The text goes with the disk when that is moved.
    #[track_caller]
    pub fn write_to_disk(&self, name: &str, serial: &str, text: &str) {
        self.by_hand(|world| {
            let disk = world.disk_with_serial(name, serial).and_then(|id| world.pve.volumes.get_mut(&id));
            disk.map(|disk| disk.bytes = text.to_owned().into()).ok_or(format!("{name} has no disk {serial}"))
        });
    }

    /// What is on that disk, which is empty for a blank one; `None` if there is no such disk.
    pub fn read_disk(&self, name: &str, serial: &str) -> Option<String> {
        self.sim.read(|world| {
            let disk = world.pve.volumes.get(&world.disk_with_serial(name, serial)?)?;
            Some(String::from_utf8_lossy(&disk.bytes).into_owned())
        })
    }

    /// Whether any volume holds this text, attached or not.
    pub fn has_data(&self, text: &str) -> bool {
        self.sim.read(|world| world.pve.volumes.values().any(|volume| volume.bytes == text))
    }
}
