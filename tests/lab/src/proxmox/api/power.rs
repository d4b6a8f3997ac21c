//! Starting and stopping VMs.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::Handler::{Read, Write};
use super::qemu::unlocked;
use super::{Route, agent, ha, sparse};
use crate::Pve;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::ha::Command;
use crate::proxmox::params::Kind::Bool;
use crate::proxmox::params::{COUNT, Field, optional};
use crate::proxmox::task::Task;
use crate::proxmox::{Bus, Drive, Host, Props, Vm, keys};
use crate::world::{Cause, World};

const POWER: &str = "VM.PowerMgmt";
const TIMEOUT: &[Field] = &[optional("timeout", COUNT)];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/qemu/{vmid}/status/current", Read(current)).on_vm("VM.Audit"),
    Route::new("POST /nodes/{node}/qemu/{vmid}/status/start", Write(start))
        .on_vm(POWER)
        .takes(&[TIMEOUT, &[optional("skiplock", Bool)]]),
    Route::new("POST /nodes/{node}/qemu/{vmid}/status/stop", Write(stop))
        .on_vm(POWER)
        .takes(&[TIMEOUT, &[optional("skiplock keepActive overrule-shutdown", Bool)]]),
    Route::new("POST /nodes/{node}/qemu/{vmid}/status/shutdown", Write(shutdown))
        .on_vm(POWER)
        .takes(&[TIMEOUT, &[optional("skiplock keepActive forceStop", Bool)]]),
    Route::new("POST /nodes/{node}/qemu/{vmid}/status/reboot", Write(reboot)).on_vm(POWER).takes(&[TIMEOUT]),
    Route::new("POST /nodes/{node}/qemu/{vmid}/status/reset", Write(reset))
        .on_vm(POWER)
        .takes(&[&[optional("skiplock", Bool)]]),
];

pub fn summary(world: &World, vm: &Vm) -> Value {
    let guest = world.guests.get(&vm.id);
    sparse(json!({
        "vmid": vm.id,
        "name": vm.name(),
        "status": if guest.is_some() { "running" } else { "stopped" },
        "uptime": guest.map_or(0, |guest| guest.started.elapsed().as_secs()),
        "cpus": vm.cpus(),
        "maxmem": vm.memory_mib().saturating_mul(1 << 20),
        "tags": vm.get("tags"),
        "lock": vm.get("lock"),
        "template": vm.flag("template").then_some(1),
    }))
}

fn current(world: &World, call: &Call) -> Result<Value> {
    let vm = world.pve.vm(call.host(), call.vmid())?;
    let mut status = summary(world, vm);
    status["qmpstatus"] = status["status"].clone();
    status["agent"] = vm.has_agent_port().then_some(1).into();
    status["ha"] = match world.pve.ha.managed(vm.id) {
        Some(service) => json!({ "managed": 1, "state": service.state.as_ref().map(|state| state.name()) }),
        None => json!({ "managed": 0 }),
    };
    Ok(sparse(status))
}

fn check_running(world: &World, call: &Call) -> Result<()> {
    let id = world.pve.vm(call.host(), call.vmid())?.id;
    if world.guests.contains_key(&id) { Ok(()) } else { Err(fail(format!("VM {id} not running"))) }
}

fn start(world: &mut World, call: &Call) -> Result<Value> {
    world.pve.quorum.check()?;
    match ha::pass_on(world, call, "hastart", None) {
        Some(task) => Ok(task),
        None => start_directly(world, call),
    }
}

fn start_directly(world: &mut World, call: &Call) -> Result<Value> {
    Ok(Task::spawn(world, call, "qmstart", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        // QEMU's network script finds these out. Only 9 looks for the bridge beforehand.
        let is_from_script = |text: &str| {
            text.starts_with("no physical interface")
                || (text.starts_with("bridge '") && call.sim.options.pve == Pve::V8)
        };
        let warnings = match call.sim.change(|world| world.start_vm(unlocked(world, &call)?.id, Cause::Api)) {
            Err(error) if is_from_script(&error.text) => {
                task.log(error.text);
                return Err(fail("start failed: QEMU exited with code 1"));
            }
            outcome => outcome?,
        };
        warnings.into_iter().for_each(|warning| task.log(format!("WARN: {warning}")));
        Ok(())
    }))
}

fn stop(world: &mut World, call: &Call) -> Result<Value> {
    if call.flag("overrule-shutdown") && world.pve.ha.managed(call.vmid()).is_some() {
        return Err(ApiError::parameter("overrule-shutdown", "Not applicable for HA resources."));
    } else if let Some(task) = ha::pass_on(world, call, "hastop", Some(Command::Stop(Duration::ZERO))) {
        return Ok(task);
    } else if call.flag("overrule-shutdown") {
        let shutdowns = world.pve.tasks.iter().filter(|task| task.kind == "qmshutdown" && task.id == call.text("vmid"));
        shutdowns.for_each(|task| task.killed.cancel());
    }
    Ok(Task::spawn(world, call, "qmstop", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| {
            world.pve.check_present(call.host(), call.vmid())?;
            let id = unlocked(world, &call)?.id;
            let was_running = world.guests.contains_key(&id);
            world.power_off(id, Cause::Api);
            if was_running { world.apply_pending(call.host(), id) } else { Ok(()) }
        })
    }))
}

fn shutdown(world: &mut World, call: &Call) -> Result<Value> {
    let grace = Duration::from_secs(call.number::<u32>("timeout").unwrap_or(60).into());
    if let Some(task) = ha::pass_on(world, call, "hastop", Some(Command::Stop(grace))) {
        return Ok(task);
    }
    Ok(Task::spawn(
        world,
        call,
        "qmshutdown",
        call.text("vmid"),
        |call, task| async move { power_down(&call, &task).await },
    ))
}

/// The task covers only the way down. The start is a task of its own, which the client is not told about.
fn reboot(world: &mut World, call: &Call) -> Result<Value> {
    check_running(world, call)?;
    Ok(Task::spawn(world, call, "qmreboot", call.text("vmid"), |call, task| async move {
        power_down(&call, &task).await?;
        call.sim.change(|world| start_directly(world, &call).map(drop))
    }))
}

async fn power_down(call: &Call, task: &Task) -> Result<()> {
    let (sim, id) = (&call.sim, call.vmid());
    let _lock = call.lock_vm().await?;
    task.work().await?;
    sim.read(|world| world.pve.check_present(call.host(), id))?;
    if sim.read(|world| unlocked(world, call).map(Vm::has_agent_port))? {
        // Pinging the agent takes long enough for a guest to get past its firmware.
        let _ = timeout(agent::PING, sim.until(|world| (!world.is_in_firmware(id)).then_some(()))).await;
    }
    if !sim.read(|world| world.guests.contains_key(&id)) {
        return Ok(());
    }
    sim.change(|world| world.press_power_button(id));
    let patience = Duration::from_secs(call.number::<u32>("timeout").unwrap_or(60).into());
    match timeout(patience, sim.until(|world| (!world.guests.contains_key(&id)).then_some(()))).await {
        Ok(()) => {}
        Err(_) if call.flag("forceStop") => {
            task.log("VM still running - terminating now with SIGTERM");
            sim.change(|world| world.power_off(id, Cause::Api));
        }
        Err(_) => return Err(fail("VM quit/powerdown failed - got timeout")),
    }
    sim.change(|world| world.apply_pending(call.host(), id))
}

/// The QEMU process lives on, so pending changes stay pending.
fn reset(world: &mut World, call: &Call) -> Result<Value> {
    check_running(world, call)?;
    Ok(Task::spawn(world, call, "qmreset", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| {
            unlocked(world, &call)?;
            world.count_reboot(call.vmid());
            world.restart(call.vmid(), None);
            Ok(())
        })
    }))
}

impl World {
    /// Starts a QEMU process, and returns Proxmox's warnings.
    pub fn start_vm(&mut self, id: u32, cause: Cause) -> Result<Vec<&'static str>> {
        let host = self.pve.vms.get(&id).map(|vm| vm.host.clone()).unwrap_or_default();
        if self.pve.vm(&host, id)?.flag("template") {
            return Err(fail("you can't start a vm if it's a template"));
        }
        if self.guests.contains_key(&id) {
            return Err(fail(format!("VM {id} already running")));
        }
        if !self.pve.is_online(&host) {
            return Err(fail("received interrupt"));
        }
        self.apply_pending(&host, id)?;
        self.build_cloud_init(&host, id)?;
        let vm = self.pve.vm(&host, id)?;
        self.check_hardware(vm)?;

        let mut warnings = Vec::new();
        if vm.get("bios") == Some("ovmf") && vm.get("efidisk0").is_none() {
            warnings.push("no efidisk configured! Using temporary efivars disk.");
        }
        let scsi_iothread =
            vm.drives().iter().any(|(_, bus, drive)| *bus == Bus::Scsi && drive.options.flag("iothread"));
        if scsi_iothread && vm.get("scsihw") != Some("virtio-scsi-single") {
            warnings.push("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring");
        }
        if vm.stopped_by_api && cause == Cause::Api {
            self.count_reboot(id);
        }
        self.power_on(id, cause);
        Ok(warnings)
    }

    /// Whether a VM and those that run beside it want more devices of a mapping than their host has.
    fn lacks_device(&self, vm: &Vm, mapping: &str) -> bool {
        let beside = |other: &&Vm| other.host == vm.host && (other.id == vm.id || self.guests.contains_key(&other.id));
        let devices = self.pve.vms.values().filter(beside).flat_map(|each| each.numbered("hostpci"));
        let wanted = devices.filter(|(_, value)| Props::read(value, "host").get("mapping") == Some(mapping)).count();
        let hosts = self.options.pci_mappings.iter().filter(|each| each.name == mapping).flat_map(|each| &each.hosts);
        wanted > hosts.filter(|host| **host == vm.host).count()
    }

    /// What nobody looks at until QEMU has to be started with it.
    fn check_hardware(&self, vm: &Vm) -> Result<()> {
        for drive in vm.config.iter().filter(|(key, _)| keys::is_drive(key)).map(|(_, value)| Drive::read(value)) {
            let Some(storage) = drive.storage() else { continue };
            let content = &self.pve.volume(&vm.host, &drive.file)?.content;
            if !self.pve.storage(storage)?.takes(content) {
                return Err(fail(format!("storage '{storage}' does not support content-type '{content}'")));
            }
        }
        if let Some(why) = vm.nics().iter().find_map(|nic| self.pve.host(&vm.host)?.refuses_tap(&nic.options)) {
            return Err(fail(why.to_string()));
        }
        for device in vm.numbered("hostpci").into_iter().map(|(_, value)| Props::read(value, "host")) {
            let mut here = self.options.pci_mappings.iter().filter(|mapping| mapping.hosts.contains(&vm.host));
            if let Some(name) = device.get("mapping").filter(|&name| !here.any(|mapping| mapping.name == name)) {
                return Err(fail(format!("PCI device mapping not found for '{name}'")));
            }
            if let Some(name) =
                device.get("mapping").filter(|name| device.get("mdev").is_none() && self.lacks_device(vm, name))
            {
                return Err(fail(format!("could not find a free device for '{name}'")));
            }
            if device.flag("pcie") && !vm.get("machine").is_some_and(|machine| machine.contains("q35")) {
                return Err(fail("q35 machine model is not enabled"));
            }
        }
        if vm.cpus() > Host::CPUS {
            return Err(fail(format!("MAX {} vcpus allowed per VM on this node", Host::CPUS)));
        }
        if vm.get("hugepages").is_some() && !vm.flag("numa") {
            return Err(fail("numa needs to be enabled to use hugepages"));
        }
        Ok(())
    }
}
