//! HA's resources, and the calls on a VM that only pass a request on to its manager.

use serde_json::{Value, json};

use super::Handler::{Read, Write};
use super::Route;
use crate::proxmox::call::Call;
use crate::proxmox::error::{Result, fail};
use crate::proxmox::ha::{Command, Service, State};
use crate::proxmox::params::Kind::{MaxLength, OneOf, Text};
use crate::proxmox::params::{COUNT, Field, optional, required};
use crate::proxmox::task::Task;
use crate::world::World;

const SETTINGS: &[Field] = &[
    optional("state", OneOf(&["started", "stopped", "enabled", "disabled", "ignored"])),
    optional("max_restart max_relocate", COUNT),
    optional("comment", MaxLength(4096)),
];

pub const ROUTES: &[Route] = &[
    Route::new("GET /cluster/ha/resources", Read(list)).needs("/", "Sys.Audit"),
    Route::new("POST /cluster/ha/resources", Write(create))
        .needs("/", "Sys.Console")
        .takes(&[SETTINGS, &[required("sid", Text)]]),
    Route::new("PUT /cluster/ha/resources/{sid}", Write(update)).needs("/", "Sys.Console").takes(&[SETTINGS]),
    Route::new("DELETE /cluster/ha/resources/{sid}", Write(delete)).needs("/", "Sys.Console"),
];

fn list(world: &World, _: &Call) -> Result<Value> {
    let entry = |(vm, service): (&u32, &Service)| {
        let typed = |text: &String| text.parse::<u64>().map_or(json!(text), Value::from);
        let settings = service.settings.iter().map(|(name, value)| (name.as_str(), typed(value)));
        Value::from_iter(settings.chain([("sid", json!(format!("vm:{vm}"))), ("type", json!("vm"))]))
    };
    Ok(world.pve.ha.services.iter().map(entry).collect())
}

fn vm_of(call: &Call) -> Result<u32> {
    let sid = call.text("sid");
    sid.trim_start_matches("vm:").parse().map_err(|_| fail(format!("unable to parse service id '{sid}'")))
}

fn create(world: &mut World, call: &Call) -> Result<Value> {
    world.pve.quorum.check()?;
    let vm = vm_of(call)?;
    if !world.pve.vms.contains_key(&vm) {
        return Err(fail(format!("resource 'vm:{vm}' does not exist in cluster")));
    } else if world.pve.ha.services.contains_key(&vm) {
        return Err(fail(format!("create resource failed: resource ID 'vm:{vm}' already defined")));
    }
    world.pve.ha.services.insert(vm, Service::default());
    update(world, call)
}

fn check_state(vm: u32, service: &Service, state: Option<&str>) -> Result<()> {
    match service.state {
        Some(State::Error) if state != Some("disabled") => {
            Err(fail(format!("service 'vm:{vm}' in error state, must be disabled and fixed first")))
        }
        _ => Ok(()),
    }
}

fn update(world: &mut World, call: &Call) -> Result<Value> {
    let vm = vm_of(call)?;
    world.pve.quorum.lock("domain-ha")?;
    let missing = || fail(format!("update resources config failed: no such resource 'vm:{vm}'"));
    let service = world.pve.ha.services.get_mut(&vm).ok_or_else(missing)?;
    check_state(vm, service, call.get("state"))?;
    service.settings.extend(call.params.clone().into_iter().filter(|(name, _)| name != "sid"));
    Ok(Value::Null)
}

fn delete(world: &mut World, call: &Call) -> Result<Value> {
    let vm = vm_of(call)?;
    world.pve.quorum.lock("domain-ha")?;
    let removed = world.pve.ha.services.remove(&vm);
    removed.map(|_| Value::Null).ok_or_else(|| fail(format!("cannot delete service 'vm:{vm}', not HA managed!")))
}

/// For a VM under HA, the task that passes on a command, or without one the wish that it runs.
pub fn pass_on(world: &mut World, call: &Call, kind: &'static str, command: Option<Command>) -> Option<Value> {
    world.pve.ha.managed(call.vmid())?;
    Some(Task::spawn(world, call, kind, call.text("vmid"), |call, task| async move {
        task.work().await?;
        let vm = call.vmid();
        let passed = call.sim.change(|world| {
            world.pve.quorum.lock("domain-ha")?;
            let service = world.pve.ha.services.get_mut(&vm).ok_or_else(|| fail("no such resource"))?;
            match command {
                Some(Command::Stop(_)) => {}
                Some(Command::Migrate(_)) => check_state(vm, service, None)?,
                None => check_state(vm, service, None).map(|()| service.want("started"))?,
            }
            world.pve.ha.commands.extend(command.map(|command| (vm, command)));
            Ok(())
        });
        passed.map_err(|error: crate::proxmox::error::ApiError| {
            task.log(error.to_string());
            fail(format!("command 'ha-manager' failed for vm:{vm}: exit code 255"))
        })
    }))
}
