//! Creating, refreshing, updating and deleting a guest.

use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::described::{Described, held};
use super::placement::place;
use super::{MachineModel, Outputs, takeover};
use crate::lifecycle::datacenter::{Booking, Datacenter};
use crate::lifecycle::node::{self, Deletion};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, Memo, VmRef, VmSpec};
use crate::lifecycle::vm::{self, Discovered, OtherDisk, Receipt, Refreshed, discover};
use crate::lifecycle::{Error, Failure, Subject};
use crate::proxmox::VmId;
use crate::resources::support::{Context, Input, maybe_text, on_host, outcome, text, texts, timeouts};

/// Makes the choices that are open, for a VM that has these `disks` already.
async fn choose<M: MachineModel>(
    context: &Context,
    dc: &Datacenter,
    model: &M,
    disks: &[OtherDisk],
) -> Result<M, Error> {
    let placed = match place(context, dc, model, Booking::Firm).await {
        // Room may have been made since this process first looked.
        Err(_) => {
            dc.forget_inventory();
            dc.index.reload().await?;
            place(context, dc, model, Booking::Firm).await?
        }
        placed => placed?,
    };
    on_host::choose(dc, &placed.common().host, &placed, |model, choices| {
        choices.occupied = model.common_mut().claim_disks(disks);
        model.make_choices(choices);
    })
    .await
}

/// The same for a VM that a state holds as `was`.
pub async fn choose_again<M: MachineModel>(
    context: &Context,
    dc: &Datacenter,
    model: &M,
    vm: &VmRef,
    was: &VmSpec,
) -> Result<M, Error> {
    let look = async {
        if !model.common().has_unplaced_disk() {
            return Ok(Vec::new());
        }
        Ok(vm::other_disks(vm.id, &dc.index.require(vm).await?.config, &was.hardware.disk.key()))
    };
    let (disks, ()) = tokio::try_join!(look, dc.require_quorum())?;
    choose(context, dc, model, &disks).await
}

/// Whether work has failed for an address from a pool, which is then kept out of the next choice.
fn has_lost_draw<T>(dc: &Datacenter, open: &impl MachineModel, result: &Result<T, Failure>) -> bool {
    let Err(Failure { error: Error::Taken(address, _), .. }) = result else { return false };
    let is_drawn = open.common().draws().iter().flat_map(|draw| &draw.pool).any(|pool| pool.offers(*address))
        && open.common().fixed_addresses().all(|(_, own)| own != *address);
    is_drawn.then(|| dc.shun(*address)).is_some()
}

/// Begins to do something to a guest, and says what, as in "create node cp-1".
fn begin(verb: &str, model: &impl MachineModel, limit: Duration) -> (Operation, String) {
    let (cluster, name) = model.membership();
    let (noun, name) = (if cluster.is_null() { "" } else { "node " }, name.as_deref_option().unwrap_or_default());
    (Operation::new(name, limit), format!("{verb} {noun}{name}"))
}

/// `disks` are those that the VM is born with. A failure after a VM may have been made returns a state too, which the
/// CLI keeps as tainted.
pub async fn create<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    model: M,
    disks: &[OtherDisk],
) -> Option<M> {
    context.claims.begin_apply();
    let dc = context.datacenter(diags)?;
    let (op, action) =
        begin("create", &model, timeouts::parse(&mut Input::configuration(diags), &model.common().timeouts)?.create);
    let (open, receipt) = (&model, Receipt::default());
    let (mut model, described, result) = loop {
        let model = context.perform(diags, &op, &action, choose(context, dc, open, disks)).await?;
        let described = model.describe(&mut Input::configuration(diags), context)?;
        let work = match &described.node {
            Some(node) => node::create(dc, &op, node, &receipt).map_ok(Some).boxed(),
            None => vm::create(dc, &op, &described.guest, &receipt).boxed(),
        };
        let result = op.run(&context.stop, work.map_err(|error| hiding(error, &described))).await;
        if !(receipt.is_empty() && has_lost_draw(dc, open, &result)) {
            break (model, described, result);
        }
    };
    let address = outcome::conclude(diags, &action, result);
    let (id, token) = receipt.into_vm()?;
    model.common_mut().vm_id = i64::from(id).into();
    let address = maybe_text(address.unwrap_or(described.guest.static_address()));
    model.publish(Outputs::first(address, text(token.0), described.creation()), Some(&described));
    Some(model)
}

/// Null for a guest whose VM is proven gone.
pub async fn refresh<M: MachineModel>(diags: &mut Diagnostics, context: &Context, mut state: M) -> Option<Value<M>> {
    if let Some(id) = takeover::unread(&state) {
        let Value::Value(found) = takeover::read(diags, context, id).await? else { return Some(Value::Null) };
        state = found;
    }
    // The plan says so if they are not coming from anywhere else.
    if !state.has_secrets(context) {
        return Some(state.into());
    }
    let ((was, vm), before) = (held(diags, context, &state)?, state.common().outputs.clone());
    let Some(dc) = context.datacenter_if_known(diags) else { return Some(state.into()) };
    let memo = before.revised_memo();
    let (noun, look) = match &was.node {
        Some(node) => ("Node", node::refresh(dc, node, (&vm, &memo), before.last_address()).boxed()),
        None => ("VM", vm::refresh(dc, &was.guest, &vm, &memo).boxed()),
    };
    let Some(now) = context.observe(diags, &format!("{noun} {}", was.guest.hostname), look).await else {
        return Some(state.into());
    };
    let Some(now) = now else { return Some(Value::Null) };
    state.common_mut().record(&was.guest.vm, &now.vm);
    if now.is_cut_off && !now.vm.started {
        state.common_mut().edit_inheritance(|_, inherited| drop(inherited.remove("started")));
    }
    state.record(&now);
    outcome::report(diags, now.warnings);
    let drift = texts(now.drift.iter().map(|drift| was.words(drift, now.vm.started)));
    let address = maybe_text(now.address).or(before.address.clone());
    let missed = memo.missed.filter(|_| !now.has_answered);
    let Refreshed { voters, etcd_minor, limits, .. } = now;
    let memo = Memo { drift: now.drift, voters, etcd_minor, missed, limits, ..Memo::default() };
    state.publish(Outputs { address, drift, memo, ..before }, Some(&was));
    Some(state.into())
}

/// An update that would do more than its plan has named fails with a refreshed state, so that the next plan shows what
/// it found even without a route to the guest.
pub async fn update<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &M,
    mut planned: M,
    model: M,
) -> Option<M> {
    let (before, mut outputs) = (&prior.common().outputs, planned.common().outputs.clone());
    if outputs.change == before.change {
        planned.common_mut().outputs.memo = before.memo.clone();
        return Some(planned);
    }
    let ((was, vm), dc) = (held(diags, context, prior)?, context.datacenter(diags)?);
    let (op, action) =
        begin("update", prior, timeouts::parse(&mut Input::configuration(diags), &model.common().timeouts)?.update);
    let open = &model;
    let (mut model, is, is_readdressed) = loop {
        let model = context.perform(diags, &op, &action, choose_again(context, dc, open, &vm, &was.guest.vm)).await?;
        let is = model.describe(&mut Input::configuration(diags), context)?;
        let listed =
            |guest: &Blueprint| (guest.fixed_addresses(), guest.vm.placement.drawn.clone(), guest.written_addresses());
        if listed(&was.guest) == listed(&is.guest) {
            break (model, is, false);
        }
        let result = op.run(&context.stop, vm::list_addresses(dc, &vm, (&was.guest, &is.guest))).await;
        if !has_lost_draw(dc, open, &result) {
            break outcome::conclude(diags, &action, result).map(|()| (model, is, true))?;
        }
    };
    let (guests, address, memo) = ((&was.guest, &is.guest), before.last_address(), before.revised_memo());
    let work = match was.node.as_ref().zip(is.node.as_ref()) {
        Some(nodes) => node::update(dc, &op, nodes, (&vm, &memo), address).boxed(),
        None if takeover::is_adoption(prior) => vm::adopt(dc, &op, guests, &vm).map_ok(|()| address).boxed(),
        None => vm::update(dc, &op, guests, (&vm, &memo), address).boxed(),
    };
    let work = work.and_then(async |address| match is_readdressed {
        true => vm::list_addresses(dc, &vm, (&is.guest, &is.guest)).await.map(|()| address),
        false => Ok(address),
    });
    let result = op.run(&context.stop, work.map_err(|error| hiding(error, &is))).await;
    let is_unplanned = matches!(result, Err(Failure { error: Error::Unplanned(..), .. }));
    let Some(address) = outcome::conclude(diags, &action, result) else {
        is_unplanned.then(|| dc.forget_inventory())?;
        return refresh(&mut Diagnostics::default(), context, prior.clone()).await?.as_option();
    };
    outputs.memo = was.memo_after(&is, &memo);
    if outputs.address.is_unknown() {
        outputs.address = maybe_text(address);
    }
    model.publish(outputs, Some(&is));
    Some(model)
}

/// Proxmox quotes a value that it refuses, and those of `extra_config` can be sensitive.
fn hiding(error: Error, Described { guest, .. }: &Described) -> Error {
    if let Error::Proxmox(error) = error { error.hiding(guest.vm.hardware.extra.values()).into() } else { error }
}

pub async fn delete<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &M,
    why: Deletion,
) -> Option<()> {
    let ((was, vm), dc) = (held(diags, context, prior)?, context.datacenter(diags)?);
    let (op, action) =
        begin("delete", prior, timeouts::parse(&mut Input::state(diags), &prior.common().timeouts)?.delete);
    let memo = &prior.common().outputs.memo;
    let work = match &was.node {
        Some(node) => node::delete(dc, &op, node, &vm, (why, memo)).boxed(),
        None => vm::delete(dc, &op, &was.guest, &vm, memo).boxed(),
    };
    let note = context.perform(diags, &op, &action, dc.require_quorum().and_then(|()| work)).await?;
    outcome::report(diags, note);
    Some(())
}

/// Reads any VM. `subject` is the setting that names it.
pub async fn inspect(diags: &mut Diagnostics, context: &Context, id: VmId, subject: Subject) -> Option<Discovered> {
    let (dc, op) = (context.datacenter(diags)?, Operation::new(id, on_host::LIMIT));
    context.perform(diags, &op, &format!("read VM {id}"), discover(dc, id, subject)).await
}
