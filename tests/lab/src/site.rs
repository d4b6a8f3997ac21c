//! What a test can make of a site, as years of others' work would have.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Lab;
use crate::control::{known_host, text, vm_called};
use crate::proxmox::{Container, Firewall, Job, Vm, Volume};
use crate::talos::Version;
use crate::world::{Cause, Quirk};

impl Lab {
    /// Makes a stopped VM that belongs to someone else, with these keys. Deleting it is a violation.
    #[track_caller]
    pub fn plant_vm(&self, id: u32, host: &str, config: &[(&str, &str)]) {
        self.by_hand(|world| {
            known_host(world, host)?;
            if world.pve.holder(id).is_some() {
                return Err(format!("VM {id} already exists"));
            }
            world.pve.vms.insert(id, Vm { id, host: host.into(), foreign: true, ..Vm::default() });
            world.edit_vm_by_hand(id, config, &[]).map_err(text)
        });
    }

    /// Makes a container with these keys, unchecked.
    pub fn plant_container(&self, id: u32, host: &str, config: &[(&str, &str)]) {
        let config = config.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        self.sim.note(|world| world.pve.containers.insert(id, Container { host: host.into(), config }));
    }

    /// Gives a host this much memory instead of 512 GiB.
    #[track_caller]
    pub fn set_memory(&self, host: &str, gib: u64) {
        self.by_hand(|world| known_host(world, host).map(|index| world.pve.hosts[index].memory_gib = gib));
    }

    /// Puts a VM under HA, as `ha-manager add` does, or changes the state that is asked of it.
    #[track_caller]
    pub fn set_ha(&self, name: &str, state: &str) {
        self.by_hand(|world| vm_called(world, name).map(|vm| world.pve.ha.services.entry(vm).or_default().want(state)));
    }

    /// What HA's configuration says of a VM, and under `status` where the manager has got to with it.
    pub fn ha(&self, name: &str) -> Option<BTreeMap<String, String>> {
        self.sim.read(|world| {
            let service = world.pve.ha.services.get(&vm_called(world, name).ok()?)?;
            let status = service.state.iter().map(|state| ("status".into(), state.name().into()));
            Some(service.settings.clone().into_iter().chain(status).collect())
        })
    }

    /// Sets a key of the VM with this id as root would, and says whether the lab has taken it.
    pub fn offer_key(&self, id: u32, key: &str, value: &str) -> bool {
        self.sim.change_as(Cause::Hand, |world| world.edit_vm_by_hand(id, &[(key, value)], &[]).is_ok())
    }

    /// Gives the VM with this id these options and rules of a firewall, unchecked.
    pub fn plant_firewall(&self, id: u32, firewall: Firewall) {
        self.sim.note(|world| world.pve.firewalls.insert(id, firewall));
    }

    /// Makes a disk of 1 GiB. The `vm-ID-` in `volid`, such as `local-lvm:vm-9999-pvc-x`, says which VM owns it.
    /// Deleting it is a violation.
    #[track_caller]
    pub fn plant_volume(&self, host: &str, volid: &str) {
        self.by_hand(|world| {
            let name = volid.rsplit([':', '/']).next().unwrap_or_default();
            let owner = name.strip_prefix("vm-").and_then(|rest| rest.split('-').next()?.parse().ok());
            let owner = Some(owner.ok_or(format!("{volid} is not STORAGE:vm-ID-NAME"))?);
            let (volid, content) = (volid.into(), "images".into());
            let disk = Volume { volid, content, size: 1 << 30, owner, foreign: true, ..Volume::default() };
            world.pve.add_volume(host, disk).map_err(text)
        });
    }

    /// Attaches such a disk at `key`, as a CSI driver does.
    #[track_caller]
    pub fn attach_foreign_disk(&self, name: &str, key: &str, volid: &str) {
        self.plant_volume(&self.vm(name).map(|vm| vm.host).unwrap_or_default(), volid);
        self.edit_vm(name, &[(key, volid)], &[]);
    }

    /// Puts a file such as `local:iso/other.iso` on a host's storage.
    #[track_caller]
    pub fn put_file(&self, host: &str, volid: &str, bytes: &[u8]) {
        self.by_hand(|world| world.pve.write_file(host, volid, bytes.to_vec().into()).map_err(text));
    }

    /// Gives a host a bridge that is up, with these settings as the API names them, such as `method` = `dhcp`.
    #[track_caller]
    pub fn plant_bridge(&self, host: &str, name: &str, settings: &[(&str, &str)]) {
        self.by_hand(|world| {
            let index = known_host(world, host)?;
            let settings = settings.iter().chain(&[("type", "bridge"), ("autostart", "1")]);
            let host = &mut world.pve.hosts[index];
            host.interfaces.insert(name.into(), settings.map(|&(key, value)| (key.into(), value.into())).collect());
            host.bridges.push(name.into());
            Ok(())
        });
    }

    /// Gives a host another kind of CPU than the others have. A running VM of type `host` cannot move between the two.
    #[track_caller]
    pub fn set_cpu(&self, host: &str, kind: &str) {
        self.by_hand(|world| known_host(world, host).map(|index| world.pve.hosts[index].cpu = kind.into()));
    }

    /// Makes each probe of a storage take this long: in a host's list of storages, and before an upload is relayed.
    pub fn slow_storage(&self, name: &str, probe: Duration) {
        self.sim.note(|world| world.pve.probes.insert(name.into(), probe));
    }

    /// Each resize of the VM's disks times out once the volume has grown, and before its `size` is written.
    pub fn time_out_resizes(&self, name: &str) {
        self.give(name, Quirk::SlowResize);
    }

    /// Adds a backup job and a replication job for a VM.
    #[track_caller]
    pub fn add_jobs(&self, name: &str) {
        self.by_hand(|world| {
            let vm = vm_called(world, name)?;
            let jobs = [(format!("backup-{name}"), false), (format!("{vm}-0"), true)];
            world.pve.jobs.extend(jobs.map(|(id, is_replication)| Job { id, vm, is_replication }));
            Ok(())
        });
    }

    /// The factory stops listing and building a release, as it does one that is broken.
    pub fn withdraw_release(&self, version: &str) {
        self.sim.note(|world| world.factory.withdrawn.extend(Version::parse(version)));
    }
}
