//! Plans for a guest. Whatever can be known to fail fails here, and nothing waits.

use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::{MachineModel, Outputs, difference, held, takeover};
use crate::lifecycle::Subject;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::blueprint_edits;
use crate::lifecycle::spec::{Blueprint, VmSpec};
use crate::lifecycle::vm::guard_data;
use crate::plugin::{Plan, Report};
use crate::resources::support::{
    Choices, Claim, Claimant, Context, Fate, Input, Text, change, maybe_text, on_host, outcome, text, texts, timeouts,
};

/// Reads a model as the apply would after making its choices, without keeping them. With a `site`, it is checked there
/// as a new guest or an edited one, of a VM that `has` some hardware already.
pub async fn dry_run<M: MachineModel>(
    diags: &mut Diagnostics,
    dc: Option<&Datacenter>,
    model: &M,
    has: Option<&VmSpec>,
    is_new: bool,
) -> Option<Blueprint> {
    let facts = on_host::facts(diags, dc, &model.hardware().host).await;
    let (mut trial, mut choices) = (model.clone(), Choices { facts: facts.as_deref(), ..Choices::default() });
    trial.make_choices(&mut choices);
    outcome::report(diags, choices.findings);
    let mut input = Input::configuration(diags);
    timeouts::parse(&mut input, model.timeouts());
    let guest = trial.guest(&mut input)?;
    super::warn_of_overruled(&mut input, &guest);
    if let Some(dc) = dc.filter(|_| facts.is_some()) {
        on_host::report(diags, guest.check(dc, has, is_new).await);
    }
    Some(guest)
}

pub async fn create<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    mut model: M,
    fate: Option<Fate>,
) -> M {
    let dc = context.datacenter_if_known(diags);
    let guest = dry_run(diags, dc, &model, None, true).await;
    if let Some(fate) = fate {
        claim(diags, context, &model, guest.as_ref(), fate);
    }
    model.leave_choices();
    model.set_outputs(Outputs {
        address: guest
            .as_ref()
            .filter(|guest| !guest.asks_agent())
            .map_or(Value::Unknown, |guest| maybe_text(guest.static_address())),
        creation_id: Value::Unknown,
        change: guest.as_ref().map_or(Value::Unknown, creation),
        drift: texts([""; 0]),
    });
    model
}

pub fn creation(guest: &Blueprint) -> Text {
    let what = match guest.talos() {
        Some(image) => format!("node with Talos {}", image.build.version),
        None => if guest.template { "template" } else { "VM" }.to_owned(),
    };
    text(format!("#1: create a {what} on {}", guest.vm.host))
}

/// `replace` holds the attributes that the caller knows to make it a replacement.
pub async fn update<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &M,
    mut model: M,
    mut replace: Vec<AttributePath>,
) -> Option<Plan<M>> {
    let ((was, _), before) = (held(diags, prior)?, prior.outputs());
    let is = dry_run(diags, None, &model, None, false).await;
    let so_far = difference::as_far_as_known(prior, &model).and_then(|mut model| {
        model.make_choices(&mut Choices::default());
        model.guest(&mut Input::state(&mut Diagnostics::default()))
    });
    claim(diags, context, &model, is.as_ref(), Fate::Kept);
    replace.extend(so_far.iter().flat_map(|is| blueprint_edits::replacing(&was, is)).map(outcome::path));
    let is_adoption = takeover::is_adoption(prior);
    for at in replace.extract_if(.., |_| is_adoption) {
        let detail =
            format!("{} has another `{at}`, and adoption never replaces a VM. Describe it as it is.", was.hostname);
        diags.reject(at, "This disagrees with the VM", detail);
    }
    let lost = match &so_far {
        _ if !replace.is_empty() => prior.hardware().data_disk_names(),
        Some(is) => {
            outcome::report(diags, blueprint_edits::refusals(&was.vm, &is.vm));
            was.vm.dropped_disks(&is.vm)
        }
        None => Vec::new(),
    };
    outcome::report(diags, context.allow_destroy().and_then(|allowed| guard_data(allowed, &was.vm, &lost).err()));
    for at in &replace {
        let detail = format!(
            "Only a new VM can have another `{at}`, so {} is destroyed with its disks and made again.",
            was.hostname
        );
        diags.warn(at.clone(), "This edit replaces the VM", detail);
    }

    let mut steps = difference::edits(prior, &model);
    let drift: Vec<&str> = before.drift.iter().flatten().filter_map(Text::as_deref_option).collect();
    steps.extend(drift.iter().map(|drift| format!("mend: {drift}")));
    // A plan with nothing to do asks Proxmox nothing.
    if !steps.is_empty() && replace.is_empty() {
        let dc = context.datacenter_if_known(diags);
        dry_run(diags, dc, &model, Some(&was.vm), false).await;
    }
    let (change, address) = match is.filter(|_| difference::is_settled(&model)) {
        None => (Value::Unknown, Value::Unknown),
        Some(_) if steps.is_empty() => (before.change.clone(), before.address.clone()),
        Some(is) => {
            let restarts = was.vm.started && is.vm.started && blueprint_edits::needs_restart(&was, &is);
            let restart = if is_adoption { "leave what needs a restart to the next apply" } else { "restart" };
            steps.extend(restarts.then(|| restart.to_owned()));
            // A guest on DHCP may come back from a start with another lease.
            let keeps_lease = was.asks_agent() && !restarts && drift.is_empty();
            let leased = if keeps_lease { before.address.clone().or(Value::Unknown) } else { Value::Unknown };
            (
                change::next(&before.change, &steps),
                if is.asks_agent() { leased } else { maybe_text(is.static_address()) },
            )
        }
    };
    model.leave_choices();
    model.set_outputs(Outputs { address, change, drift: texts([""; 0]), ..before });
    Some((model, replace))
}

pub fn destroy<M: MachineModel>(diags: &mut Diagnostics, context: &Context, prior: &M) -> Option<()> {
    let ((guest, _), disks) = (held(diags, prior)?, prior.hardware().data_disk_names());
    outcome::report(diags, context.allow_destroy().and_then(|allowed| guard_data(allowed, &guest.vm, &disks).err()));
    claim(diags, context, prior, Some(&guest), Fate::Destroyed);
    diags.passed()
}

/// Fails if another VM of this plan has the same name on the same host, or the same id, MAC or Talos address.
fn claim(diags: &mut Diagnostics, context: &Context, model: &impl MachineModel, guest: Option<&Blueprint>, fate: Fate) {
    let hardware = model.hardware();
    let (Value::Value(host), Value::Value(name)) = (&hardware.host, &hardware.name) else { return };
    let on_host = Claim::Hostname { cluster: format!("\n{host}"), hostname: name.clone() };
    let id = hardware.vm_id.as_option().and_then(|id| id.try_into().ok());
    let address = guest.filter(|guest| guest.is_talos()).and_then(Blueprint::static_address);
    let claims = std::iter::once((on_host, Subject::Setting("name")))
        .chain(id.map(|id| (Claim::VmId(id), Subject::Setting("vm_id"))))
        .chain(address.map(|address| (Claim::Address(address), Subject::Setting("address"))))
        .chain(hardware.macs().map(|(index, mac)| (Claim::Mac(mac), Subject::Nic(index, "mac"))));
    for (claim, subject) in claims {
        let Some(rival) = context.claims.make(claim, Claimant { name: name.clone(), fate }) else { continue };
        let at = outcome::path(subject);
        let fix = if [fate, rival.fate].contains(&Fate::Destroyed) {
            "One is destroyed and the other created. If it was only renamed, add a `moved` block; \
             otherwise use two applies"
        } else {
            "Give each its own"
        };
        let detail = format!("Two VMs of this plan, {} and {name} on {host}, have the same `{at}`. {fix}.", rival.name);
        return diags.reject(at, "Two VMs cannot share this", detail);
    }
}
