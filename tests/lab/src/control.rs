//! What a test can do to a lab behind the client's back. None of it counts in the report.

use std::fmt::Display;

use crate::world::{Cause, Quirk, World};
use crate::{Effect, Event, Fault, Lab, Rule};

pub type Outcome<T = ()> = Result<T, String>;

pub fn vm_called(world: &World, name: &str) -> Outcome<u32> {
    world.find(name).ok_or_else(|| format!("no VM is called {name}"))
}

pub fn known_host(world: &World, host: &str) -> Outcome<usize> {
    world.pve.hosts.iter().position(|known| known.name == host).ok_or_else(|| format!("no host is called {host}"))
}

pub fn text(error: impl Display) -> String {
    error.to_string()
}

impl World {
    pub fn delete_by_hand(&mut self, name: &str) -> Outcome {
        let id = vm_called(self, name)?;
        self.power_off(id, Cause::Hand);
        self.pve.vms.remove(&id);
        self.pve.firewalls.remove(&id);
        self.pve.volumes.retain(|_, volume| volume.owner != Some(id));
        Ok(())
    }
}

impl Lab {
    #[track_caller]
    pub(crate) fn by_hand<T>(&self, act: impl FnOnce(&mut World) -> Outcome<T>) -> T {
        match self.sim.change_as(Cause::Hand, act) {
            Ok(result) => result,
            Err(why) => panic!("the lab cannot do that: {why}"),
        }
    }

    pub(crate) fn give(&self, name: &str, quirk: Quirk) {
        self.sim.change_as(Cause::Hand, |world| world.quirks.insert((quirk, name.into())));
    }

    /// Makes the calls that `rule` selects go wrong.
    pub fn inject(&self, rule: Rule, effect: Effect) -> Fault {
        self.sim.faults.inject(rule, effect)
    }

    /// The calls since this was last asked, each once. Their moments then count from zero again. None are kept until it
    /// is first asked, since naming a call takes a look at all before it.
    pub fn take_calls(&self) -> Vec<crate::Call> {
        self.sim.faults.take_calls()
    }

    /// Removes every rule and every defect of a node, and releases held calls. Hosts and privileges stay as they are.
    pub fn clear_faults(&self) {
        self.sim.faults.clear();
        self.sim.change_as(Cause::Hand, |world| world.quirks.clear());
    }

    /// Ends every ticket that a password login has given.
    pub fn expire_tickets(&self) {
        self.sim.note(|world| world.pve.access.epoch += 1);
    }

    /// The guest ignores the power button and Talos's Shutdown. Like the other defects, this can be given to a name
    /// before any VM has it.
    pub fn ignore_shutdown(&self, name: &str) {
        self.give(name, Quirk::IgnoresShutdown);
    }

    /// Lets Proxmox's listing catch up, as it does by itself every `status_lag`.
    pub fn refresh_listing(&self) {
        self.sim.change(|world| world.refresh_listing(std::time::Instant::now()));
    }

    /// Calls to the guest agent take three seconds and fail.
    pub fn kill_agent(&self, name: &str) {
        self.give(name, Quirk::DeadAgent);
    }

    /// The Talos API accepts connections and never answers. The node itself stays healthy.
    pub fn black_hole(&self, name: &str) {
        self.give(name, Quirk::BlackHole);
    }

    /// Installing from an ISO fails, so the node reboots and tries again.
    pub fn fail_install(&self, name: &str) {
        self.give(name, Quirk::InstallFails);
    }

    /// Bootstrap fails without effect.
    pub fn fail_bootstrap(&self, name: &str) {
        self.give(name, Quirk::BootstrapFails);
    }

    /// Takes a privilege from `terraform@pve` and its token.
    #[track_caller]
    pub fn revoke(&self, privilege: &str) {
        self.by_hand(|world| world.pve.access.privileges.take(privilege).ok_or(format!("{privilege} is not granted")));
    }

    /// Gives a privilege to `terraform@pve` and its token.
    pub fn grant(&self, privilege: &str) {
        self.sim.note(|world| world.pve.access.privileges.insert(privilege.into()));
    }

    /// Takes or returns Proxmox's own quorum, without which it changes no VM, pool or firewall.
    pub fn set_quorate(&self, quorate: bool) {
        self.sim.note(|world| world.pve.quorum.is_lost = !quorate);
    }

    /// Holds or releases a cluster lock: `file-user_cfg` for pools, or `firewall-vm-ID`.
    pub fn hold_cluster_lock(&self, name: &str, held: bool) {
        self.sim.note(|world| match held {
            true => world.pve.quorum.held.insert(name.into()),
            false => world.pve.quorum.held.remove(name),
        });
    }

    /// Cuts a host's power: it refuses connections, the others answer 595 for it, and its VMs stop.
    #[track_caller]
    pub fn host_offline(&self, host: &str) {
        self.host_unreachable(host);
        self.by_hand(|world| {
            let vms: Vec<_> = world.pve.vms.values().filter(|vm| vm.host == host).map(|vm| vm.id).collect();
            vms.into_iter().for_each(|vm| world.power_off(vm, Cause::Hand));
            Ok(())
        });
    }

    /// Like [`Lab::host_offline`], but only the host's API is gone: its VMs run on.
    #[track_caller]
    pub fn host_unreachable(&self, host: &str) {
        self.by_hand(|world| known_host(world, host).map(|index| world.pve.set_online(index, false)));
    }

    /// Brings a host back, and starts its stopped VMs that have `onboot` set.
    #[track_caller]
    pub fn host_online(&self, host: &str) {
        self.by_hand(|world| {
            known_host(world, host).map(|index| world.pve.set_online(index, true))?;
            let stopped = world.pve.vms.values().filter(|vm| vm.host == host && !world.guests.contains_key(&vm.id));
            for vm in Vec::from_iter(
                stopped.filter(|vm| vm.flag("onboot") && world.pve.ha.managed(vm.id).is_none()).map(|vm| vm.id),
            ) {
                if let Err(error) = world.start_vm(vm, Cause::Hand) {
                    world.print(vm, error.to_string());
                }
            }
            Ok(())
        });
    }

    /// Stops a VM at once.
    #[track_caller]
    pub fn power_off(&self, name: &str) {
        self.by_hand(|world| vm_called(world, name).map(|vm| world.power_off(vm, Cause::Hand)));
    }

    /// Starts a VM. It has yet to boot when this returns.
    #[track_caller]
    pub fn power_on(&self, name: &str) {
        self.by_hand(|world| world.start_vm(vm_called(world, name)?, Cause::Hand).map_err(text));
    }

    /// Stops and deletes a VM with the disks that it owns. Its ISOs stay.
    #[track_caller]
    pub fn delete_vm(&self, name: &str) {
        self.by_hand(|world| world.delete_by_hand(name));
    }

    /// Moves a VM with its disks to another host, without interrupting it. A local ISO forbids that, as in Proxmox.
    #[track_caller]
    pub fn migrate_vm(&self, name: &str, host: &str) {
        self.by_hand(|world| {
            known_host(world, host)?;
            let id = vm_called(world, name)?;
            let vm = world.pve.vms.get_mut(&id).ok_or("the VM vanished")?;
            let local =
                world.pve.volumes.values_mut().filter(|v| v.host.as_ref() == Some(&vm.host) && vm.uses(&v.volid));
            let local: Vec<_> = local.collect();
            if let Some(iso) = local.iter().find(|volume| volume.content == "iso") {
                return Err(format!("can't migrate local disk '{}': local cdrom image", iso.volid));
            }
            local.into_iter().for_each(|volume| volume.host = Some(host.into()));
            vm.host = host.into();
            world.record(id, |node| Event::Migration { node, host: host.into() });
            Ok(())
        });
    }

    /// Sets and deletes keys as `qm set` would for root: values are checked and rewritten, and may be left pending.
    #[track_caller]
    pub fn edit_vm(&self, name: &str, set: &[(&str, &str)], delete: &[&str]) {
        self.by_hand(|world| world.edit_vm_by_hand(vm_called(world, name)?, set, delete).map_err(text));
    }

    /// Locks the VM with this id as a running backup does, or ends that. One that has gone is left out.
    pub fn set_backing_up(&self, id: u32, is_running: bool) {
        self.sim.note(|world| {
            let config = &mut world.pve.vms.get_mut(&id)?.config;
            config.retain(|key, value| (key.as_str(), value.as_str()) != ("lock", "backup"));
            is_running.then(|| config.entry("lock".into()).or_insert("backup".into())).map(drop)
        });
    }

    /// Takes a snapshot of a VM, which then holds its disks. Nothing can be rolled back to it.
    #[track_caller]
    pub fn snapshot_vm(&self, name: &str, snapshot: &str) {
        self.by_hand(|world| {
            let id = vm_called(world, name)?;
            let vm = world.pve.vms.get_mut(&id).ok_or("the VM vanished")?;
            vm.snapshots.insert(snapshot.into(), vm.config.clone());
            Ok(vm.config.insert("parent".into(), snapshot.into()))
        });
    }

    /// Deletes every snapshot of every VM.
    pub fn delete_snapshots(&self) {
        self.sim.note(|world| {
            for vm in world.pve.vms.values_mut() {
                vm.snapshots.clear();
                vm.config.remove("parent");
            }
        });
    }

    /// Edits the notes of the VM with this id, whatever lock it has. One that has gone meanwhile is left out.
    pub fn edit_notes(&self, id: u32, edit: impl FnOnce(&str) -> String) {
        self.sim.note(|world| {
            if let Some(notes) = world.pve.vms.get_mut(&id).and_then(|vm| vm.config.get_mut("description")) {
                *notes = edit(notes);
            }
        });
    }

    /// Deletes a file or a disk from a host's storage.
    #[track_caller]
    pub fn delete_file(&self, host: &str, volid: &str) {
        self.by_hand(|world| {
            let (id, _) = world.pve.find_volume(host, volid).ok_or(format!("{host} has no {volid}"))?;
            Ok(world.pve.volumes.remove(&id))
        });
    }

    /// Gives every bootstrapped cluster a working CNI, as installing one would, so that its Nodes become Ready.
    pub fn install_cni(&self) {
        self.sim.note(|world| world.etcds.iter_mut().for_each(|etcd| etcd.kubernetes.has_cni = true));
    }
}
