//! Plans for a guest. Whatever can be known to fail fails here, and nothing waits.

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::claims::{claim, claim_host};
use super::described::{Described, held};
pub use super::edit::{unclear_boot_disk, update};
use super::placement::place;
use super::{MachineModel, Outputs};
use crate::lifecycle::datacenter::{Booking, Datacenter};
use crate::lifecycle::spec::{Blueprint, Memo, NodeSpec, VmSpec};
use crate::plugin::Report;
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
    if let Some(dc) = dc.filter(|_| model.common().is_unplaced()) {
        match place(context, dc, model, Booking::Trial).await {
            Ok(placed) => trial = placed,
            Err(error) => outcome::report_unchecked(diags, error),
        }
    }
    let host = trial.common().host.clone();
    trial.stand_in();
    let dc = on_host::try_choices(diags, dc, host, |choices| trial.make_choices(choices)).await;

    let mut input = Input::configuration(diags);
    timeouts::parse(&mut input, &model.common().timeouts);
    let described = trial.describe(&mut input, context)?;
    warn_of_overruled(&mut input, &described.guest);
    described.node.iter().for_each(|node| warn_of_name(&mut input, node));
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
    fate.and(described.as_ref()).into_iter().for_each(|described| claim_host(diags, context, described));
    model.common().warn_of_pooled(&mut Input::configuration(diags), model.membership().0);
    let fixed = described.as_ref().map(|described| &described.guest).filter(|guest| knows_address(&model, guest));
    let address = fixed.map_or(Value::Unknown, |guest| maybe_text(guest.static_address()));
    let outputs =
        Outputs::first(address, Value::Unknown, described.as_ref().map_or(Value::Unknown, Described::creation));
    // A tainted instance is replaced by a plan like any other new one's.
    let successor = described.as_ref().filter(|described| described.is_placed()).map(Described::as_successor);
    if fate.is_none() && dc.is_some() && described.is_some() && successor.is_none() {
        let detail = "It would be destroyed before a host is known to fit its successor. Make what is missing in an apply of its \
                      own, or name a `host`.";
        diags.reject("host", "No host fits the replacement yet", detail);
    }
    let memo = Memo { successor, ..model.common().outputs.memo.clone() };
    model.leave_choices();
    model.publish(Outputs { memo, ..outputs }, described.as_ref());
    model
}

pub fn destroy<M: MachineModel>(diags: &mut Diagnostics, context: &Context, prior: &M) -> Option<()> {
    let (was, _) = held(diags, context, prior)?;
    was.guard(diags, context, None);
    claim(diags, context, prior, Some(&was), Fate::Destroyed)
}

/// Whether the address of a guest is neither a lease nor a stand-in for one from a pool.
pub(super) fn knows_address(model: &impl MachineModel, guest: &Blueprint) -> bool {
    !guest.asks_agent() && guest.static_address().is_none_or(|address| !model.common().is_stand_in(&guest.vm, address))
}

/// Proxmox's cloud controller manager and its CSI plugin find a Node's VM by the start of its name.
fn warn_of_name(input: &mut Input<'_>, node: &NodeSpec) {
    if node.cluster.region.is_some() && !node.vm.hardware.name.starts_with(node.node_name()) {
        let detail = format!(
            "does not start with {}, the name of its Node. Proxmox's cloud controller manager would take the VM for gone, \
             and delete that Node. Begin it with that name",
            node.node_name()
        );
        input.at("name").warn("The VM's name does not match its Node", detail);
    }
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
