//! Taking a VM that exists into a state: by `import`, or by `moved` from one of `bpg/proxmox`'s types.
//!
//! Either way only its id is taken, and the rest is read from Proxmox. That provider's state misleads: a clone's lacks
//! what it inherited, and its first disk need not be the boot disk.

use serde_json::{Value as Json, json};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::{MachineModel, Outputs, apply};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Drift, Token};
use crate::lifecycle::vm::Discovered;
use crate::plugin::{Key, Report, unsupported_move};
use crate::proxmox::VmId;
use crate::resources::support::{Choices, Context, Input, change, outcome, text};

const VM_TYPES: [&str; 5] = [
    "proxmox_virtual_environment_vm",
    "proxmox_virtual_environment_vm2",
    "proxmox_virtual_environment_cloned_vm",
    "proxmox_vm",
    "proxmox_cloned_vm",
];

/// A VM changes hosts, so its id alone names it.
pub const fn identity<M: MachineModel>() -> Key<M> {
    Key::number("vm_id", "The id of its VM.", |model| model.common().vm_id)
}

/// The state of a moved VM until the refresh that follows.
pub fn moved(diags: &mut Diagnostics, source_type: &str, stored: &Json) -> Option<Json> {
    if !VM_TYPES.contains(&source_type) {
        return unsupported_move(diags, source_type);
    }
    let id = stored["id"].as_i64().or_else(|| stored["id"].as_str()?.parse().ok());
    let Some(id) = id.filter(|id| VmId::try_from(*id).is_ok()) else {
        let detail = format!("The state of this `{source_type}` holds no VM id. Use `removed` and `import` blocks.");
        return diags.fail("", "Unreadable state", detail);
    };
    Some(json!({ "vm_id": id, "host": stored["node_name"].as_str(), "name": stored["name"].as_str() }))
}

/// The id of a VM that was moved and has not been read yet.
pub fn unread(state: &impl MachineModel) -> Option<VmId> {
    state.common().vm_id.as_option()?.try_into().ok().filter(|_| state.common().outputs.creation_id.is_null())
}

/// Refuses to plan for a VM that is yet to be read.
pub fn require_read(diags: &mut Diagnostics, state: &impl MachineModel) -> Option<()> {
    let Some(id) = unread(state) else { return Some(()) };
    let detail = format!("VM {id} was moved here, and has yet to be read from Proxmox. Plan without `-refresh=false`.");
    diags.fail("", "The VM is not known yet", detail)
}

/// Whether the next apply is the one that makes this VM ours: it has no marker, it has had no change, and we did not
/// make it. Not even a clone inherits its power.
pub fn is_adoption(state: &impl MachineModel) -> bool {
    let is_found = state.common().inherited.iter().any(|inherited| inherited.contains_key("started"));
    is_found && change::number(&state.common().outputs.change) == 1 && state.common().outputs.memo.has(&Drift::Unmarked)
}

/// The state of the VM that an import names.
pub async fn import<M: MachineModel>(diags: &mut Diagnostics, context: &Context, id: &str) -> Option<M> {
    match id.parse::<i64>().ok().and_then(|id| id.try_into().ok()) {
        Some(id) => describe(diags, context, id).await,
        None => outcome::malformed_id(diags, id, "the VM's number, such as 105"),
    }
}

/// The state of a moved VM; null if that is proven gone.
pub async fn read<M: MachineModel>(diags: &mut Diagnostics, context: &Context, id: VmId) -> Option<Value<M>> {
    if matches!(context.datacenter(diags)?.proxmox.is_taken(id).await, Ok(false)) {
        return Some(Value::Null);
    }
    describe(diags, context, id).await.map(Value::Value)
}

async fn describe<M: MachineModel>(diags: &mut Diagnostics, context: &Context, id: VmId) -> Option<M> {
    let found = apply::inspect(diags, context, id, Subject::Whole).await?;
    state_of(&found).map_err(|obstacle| diags.reject("", format!("VM {id} cannot be taken over"), obstacle)).ok()
}

/// The error says why this type cannot take the VM over.
pub fn state_of<M: MachineModel>(found: &Discovered) -> Result<M, &'static str> {
    if found.is_unfinished {
        return Err("Its creation did not end. Leave the import out, and the apply resumes it.");
    }
    let fresh = if found.vm.hardware.nics.is_empty() { found.identity.clone() } else { Some(Token::generate()) };
    let token = found.token.clone().or(fresh).ok_or(
        "Until it has our marker, a VM is recognised by its first NIC or its UUID. Give it a `net0` on a bridge, or an \
         `smbios1`.",
    )?;
    let mut state = M::found(found)?;
    state.common_mut().outputs =
        Outputs { creation_id: text(token.0), change: text("#1: import"), ..Outputs::default() };
    Ok(state)
}

/// Generated arguments, less those that a VM can be found with and that nobody may write, such as an MTU of 2. It goes on
/// inheriting them. `fill` gives a configuration what a plan would.
pub fn writable<M: MachineModel>(mut config: M, fill: impl Fn(M) -> M) -> M {
    let faults = |config: &M| {
        let (mut model, mut diags) = (fill(config.clone()), Diagnostics::default());
        model.make_choices(&mut Choices::default());
        model.describe(&mut Input::configuration(&mut diags), &Context::default());
        diags.errors.len()
    };
    if faults(&config) == 0 {
        return config;
    }
    // A rule can be about two arguments, and its error names only one.
    let arguments = config.common_mut().take_arguments();
    let unavoidable = faults(&config);
    arguments.iter().fold(config, |kept, argument| {
        let mut trial = kept.clone();
        trial.common_mut().put_argument(argument);
        if faults(&trial) <= unavoidable { trial } else { kept }
    })
}
