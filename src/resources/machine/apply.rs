//! Creating, refreshing, updating and deleting a guest.

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::{MachineModel, Outputs, held, plan, takeover};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::vm::{self, Discovered, OtherDisk, Receipt, Restarts, discover};
use crate::lifecycle::{Error, Subject};
use crate::proxmox::VmId;
use crate::resources::support::{Context, Input, maybe_text, on_host, outcome, text, texts, timeouts};

async fn choose<M: MachineModel>(dc: &Datacenter, model: &M, disks: &[OtherDisk]) -> Result<M, Error> {
    on_host::choose(dc, &model.hardware().host, model, |model, choices| {
        choices.occupied = model.hardware_mut().claim_disks(disks);
        model.make_choices(choices);
    })
    .await
}

/// `disks` are those that the VM is born with. A failure after a VM may have been made returns a state too, which the
/// CLI keeps as tainted.
pub async fn create<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    model: M,
    disks: &[OtherDisk],
) -> Option<M> {
    let (dc, name) = (context.datacenter(diags)?, model.hardware().name.clone().unwrap_or_default());
    let op = Operation::new(&name, timeouts::parse(&mut Input::configuration(diags), model.timeouts())?.create);
    let action = format!("create {name}");
    let mut model = context.perform(diags, &op, &action, choose(dc, &model, disks)).await?;
    let guest = model.guest(&mut Input::configuration(diags))?;

    let receipt = Receipt::default();
    let address = context.perform(diags, &op, &action, vm::create(dc, &op, &guest, &receipt)).await;
    let (id, token) = receipt.into_vm()?;
    model.hardware_mut().vm_id = i64::from(id).into();
    model.set_outputs(Outputs {
        address: maybe_text(address.unwrap_or(guest.static_address())),
        creation_id: text(token.0),
        change: plan::creation(&guest),
        drift: texts([""; 0]),
    });
    Some(model)
}

/// Null for a guest whose VM is proven gone.
pub async fn refresh<M: MachineModel>(diags: &mut Diagnostics, context: &Context, mut state: M) -> Option<Value<M>> {
    if let Some(id) = takeover::unread(&state) {
        let Value::Value(found) = takeover::read(diags, context, id).await? else { return Some(Value::Null) };
        state = found;
    }
    let (guest, vm) = held(diags, &state)?;
    let Some(dc) = context.datacenter_if_known(diags) else { return Some(state.into()) };
    match context.observe(diags, &format!("VM {}", guest.hostname), vm::refresh(dc, &guest, &vm)).await {
        Some(None) => return Some(Value::Null),
        Some(Some(now)) => {
            state.hardware_mut().record(&guest.vm, &now.vm);
            state.record(&now);
            let before = state.outputs();
            let address = maybe_text(now.leased.or(guest.static_address())).or(before.address.clone());
            state.set_outputs(Outputs { address, drift: texts(now.drift), ..before });
        }
        None => {}
    }
    Some(state.into())
}

/// `planned` are the outputs as the plan has them.
pub async fn update<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    restarts: &Restarts,
    prior: &M,
    planned: Outputs,
    mut model: M,
) -> Option<M> {
    let before = prior.outputs();
    if planned.change == before.change {
        model.set_outputs(planned);
        return Some(model);
    }
    let ((known, vm), dc) = (held(diags, prior)?, context.datacenter(diags)?);
    let op =
        Operation::new(&known.hostname, timeouts::parse(&mut Input::configuration(diags), model.timeouts())?.update);
    let action = format!("update {}", known.hostname);
    let choices = async { choose(dc, &model, &discover(dc, vm.id, Subject::Whole).await?.other_disks).await };
    let mut model = context.perform(diags, &op, &action, choices).await?;
    let wanted = model.guest(&mut Input::configuration(diags))?;

    let address = before.address.as_deref_option().and_then(|address| address.parse().ok());
    let work = async {
        match takeover::is_adoption(prior) {
            true => vm::adopt(dc, &op, (&known, &wanted), &vm).await.map(|()| address),
            false => vm::update(dc, &op, restarts, (&known, &wanted), &vm, address).await,
        }
    };
    let address = maybe_text(context.perform(diags, &op, &action, work).await?);
    model.set_outputs(if planned.address.is_unknown() { Outputs { address, ..planned } } else { planned });
    Some(model)
}

pub async fn delete<M: MachineModel>(diags: &mut Diagnostics, context: &Context, prior: &M) -> Option<()> {
    let ((guest, vm), dc) = (held(diags, prior)?, context.datacenter(diags)?);
    let op = Operation::new(&guest.hostname, timeouts::parse(&mut Input::state(diags), prior.timeouts())?.delete);
    let note =
        context.perform(diags, &op, &format!("delete {}", guest.hostname), vm::delete(dc, &op, &guest, &vm)).await?;
    outcome::report(diags, note);
    Some(())
}

/// Reads any VM. `subject` is the setting that names it.
pub async fn inspect(diags: &mut Diagnostics, context: &Context, id: VmId, subject: Subject) -> Option<Discovered> {
    let (dc, op) = (context.datacenter(diags)?, Operation::new(id, on_host::LIMIT));
    context.perform(diags, &op, &format!("read VM {id}"), discover(dc, id, subject)).await
}
