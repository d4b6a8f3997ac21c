//! Plans for a guest. Whatever can be known to fail fails here, and nothing waits.

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::claims::claim;
use super::described::{Described, held};
pub use super::edit::{unclear_boot_disk, update};
use super::{MachineModel, Outputs};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::spec::{Blueprint, Memo, NodeSpec, VmSpec};
use crate::resources::support::{Context, Fate, Input, maybe_text, on_host, outcome, timeouts};

/// Reads a model as the apply would after making its choices, without keeping them. With `dc`, it is checked there as
/// a guest whose VM `has` some hardware already, or that `needs_image` to be made or upgraded.
pub async fn dry_run<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    dc: Option<&Datacenter>,
    model: &M,
    (has, needs_image): (Option<&VmSpec>, bool),
) -> Option<Described> {
    let mut trial = model.clone();
    let dc = on_host::try_choices(diags, dc, model.common().host.clone(), |choices| trial.make_choices(choices)).await;

    let mut input = Input::configuration(diags);
    timeouts::parse(&mut input, &model.common().timeouts);
    let described = trial.describe(&mut input, context)?;
    warn_of_overruled(&mut input, &described.guest);
    if let length @ 1.. = described.guest.vm.notes.chars().count() {
        let room = described.room_for_notes();
        let detail = format!(
            "has {length} characters, which leaves our marker no room in Proxmox's notes. Shorten it to {room}"
        );
        input.at("description").require(length <= room, "The notes are too long", detail);
    }
    if let Some(Ok((_, findings)) | Err(findings)) = described.node.as_ref().map(NodeSpec::render) {
        outcome::report(diags, findings);
    }
    if let Some(dc) = dc {
        on_host::report(diags, described.guest.check(dc, has, needs_image).await);
    }
    Some(described)
}

/// Checks what needs no provider settings.
pub async fn validate<M: MachineModel>(diags: &mut Diagnostics, context: &Context, model: &M) {
    dry_run(diags, context, None, model, (None, true)).await;
}

/// `fate` is `None` for the new half of a replacement, whose claims the old half has made.
pub async fn create<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    mut model: M,
    fate: Option<Fate>,
) -> M {
    let dc = context.datacenter_if_known(diags);
    let described = dry_run(diags, context, dc, &model, (None, true)).await;
    fate.and_then(|fate| claim(diags, context, &model, described.as_ref(), fate));
    let fixed = described.as_ref().map(|described| &described.guest).filter(|guest| !guest.asks_agent());
    let address = fixed.map_or(Value::Unknown, |guest| maybe_text(guest.static_address()));
    let outputs =
        Outputs::first(address, Value::Unknown, described.as_ref().map_or(Value::Unknown, Described::creation));
    // A tainted instance is replaced by a plan like any other new one's.
    let memo =
        Memo { successor: described.as_ref().map(Described::as_successor), ..model.common().outputs.memo.clone() };
    model.leave_choices();
    model.publish(Outputs { memo, ..outputs }, described.as_ref());
    model
}

pub fn destroy<M: MachineModel>(diags: &mut Diagnostics, context: &Context, prior: &M) -> Option<()> {
    let (was, _) = held(diags, context, prior)?;
    was.guard(diags, context, None);
    claim(diags, context, prior, Some(&was), Fate::Destroyed)
}

/// Warns of addresses on a guest's NICs that its seed overrules.
fn warn_of_overruled(input: &mut Input<'_>, guest: &Blueprint) {
    let Some(seed) = &guest.seed else { return };
    let own =
        guest.interfaces.get(guest.primary).and_then(|nic| nic.statics().next()).map(|fixed| fixed.address.addr());
    if own.is_some() && seed.has_network && own != seed.address {
        input.at("network").warn(
            "The seed's network applies",
            "has an `address` that the guest never sees, since `nocloud` sets up its network",
        );
    }
    let detail = "has an `address`, but the guest reads only the ISO of `nocloud`, which sets up no network. \
                  Give the seed a `network`";
    input.at("network").require(
        own.is_none() || seed.has_network || guest.drive.is_some(),
        "The address would not apply",
        detail,
    );
}
