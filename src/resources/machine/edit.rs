//! The plan for a guest that exists.

use std::fmt::Display;

use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::claims::{claim, claim_host, claim_vacated};
use super::described::{Described, held};
use super::plan::{dry_run, knows_address};
use super::{MachineModel, Outputs, difference, takeover};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::Mandate;
use crate::lifecycle::decide::diff::{self, Edit, Effect};
use crate::lifecycle::spec::{Drift, Memo, NodeSpec, VmRef, unset_mtu};
use crate::lifecycle::{Error, Finding, Severity, Subject, node};
use crate::plugin::Plan;
use crate::resources::support::{Choices, Context, Fate, Input, change, maybe_text, on_host, outcome, texts};

/// `foregone` are edits that the caller knows of although their values are unknown.
pub async fn update<M: MachineModel>(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &M,
    mut model: M,
    foregone: Vec<Edit>,
) -> Option<Plan<M>> {
    let ((was, vm), before) = (held(diags, context, prior)?, &prior.common().outputs);
    let is = dry_run(diags, context, None, &model, (None, false)).await;
    claim(diags, context, &model, is.as_ref(), Fate::Kept);
    let is = is.filter(|_| model.has_secrets(context) && difference::is_settled(&model));
    let edits = match &is {
        Some(is) => was.edits(is, before),
        None => [foregone, certain_edits(context, (prior, &was), &model)].concat(),
    };
    let is_adoption = takeover::is_adoption(prior);
    let replace = judge(diags, &was, &edits, is_adoption);
    let reinstalls = replace.is_empty() && diff::reinstalls(&edits, &before.memo);
    outcome::report(diags, reinstalls.then(|| reinstall_warning(&was.guest.hostname)));
    let nodes = was.node.as_ref().zip(is.as_ref().and_then(|is| is.node.as_ref()));
    let is_renumbered = nodes.is_some_and(|(old, new)| old.static_address() != new.static_address())
        || before.memo.has(&Drift::Renumbered);
    if is_renumbered && replace.is_empty() {
        claim_vacated(
            diags,
            context,
            &was.guest.hostname,
            nodes.and_then(|(old, _)| old.static_address()).filter(|_| !before.memo.has(&Drift::Renumbered)),
        );
    }
    was.guard(diags, context, Some(model.common()).filter(|_| replace.is_empty()));

    let mut steps = match was.node {
        Some(_) => edits.iter().map(|edit| edit.text.clone()).collect(),
        None => difference::edits(prior, &model),
    };
    let mut mends = Vec::from_iter(before.drift.iter().flatten().flatten().map(|drift| format!("mend: {drift}")));
    let mut placed = is.clone();
    // A plan with nothing to do asks Proxmox nothing.
    if replace.is_empty() && !(steps.is_empty() && (mends.is_empty() || was.node.is_some())) {
        let dc = context.datacenter_if_known(diags);
        // The factory stops listing releases that nodes go on running.
        let build = |guest: &Described| guest.node.as_ref().map(|node| before.memo.recall(node).image.build);
        let upgrades = is
            .as_ref()
            .map_or(was.node.is_some(), |is| is.node.as_ref().map(|node| node.image.build.clone()) != build(&was));
        let checked = dry_run(diags, context, dc, &model, (Some(&was.guest.vm), upgrades || reinstalls)).await;
        if let Some((dc, (old, new))) = dc.zip(nodes).filter(|_| upgrades || reinstalls) {
            on_host::report(diags, check_way(dc, &vm, (&before.memo.recall(old), new), reinstalls).await);
        }
        placed = if model.common().host.is_null() { placed.and(checked) } else { placed };
    }
    if let Some(is) = is.as_ref().filter(|_| replace.is_empty()) {
        check_talos(diags, (&was, is), &edits, &before.memo);
    }
    if let Some(placed) = placed.filter(|placed| replace.is_empty() && placed.is_placed()) {
        claim_host(diags, context, &placed);
        check_live(diags, context, &vm, (&was, &placed), model.common().guesses_boot_disk()).await;
    }

    // A node's edits take a restart only if it will need one. It may be started first, to be upgraded.
    let runs = was.guest.vm.started || was.node.is_some();
    let restarts = is.as_ref().is_some_and(|is| runs && is.guest.vm.started) && diff::restarts(&edits);
    let keeps_lease = was.guest.asks_agent() && !restarts && mends.is_empty();
    let is_held = nodes.is_some_and(|(_, new)| new.is_held());
    // One reboot does for all.
    let (reboot, mut is_named) = (format!("; {}", was.restart_words(is_adoption)), restarts || reinstalls);
    for mend in mends.iter_mut().rev() {
        match mend.strip_suffix(&reboot) {
            Some(rest) if is_held && !before.memo.drift.iter().any(Drift::is_outage) => {
                *mend = format!("hold back: {rest}")
            }
            Some(rest) if std::mem::replace(&mut is_named, true) => *mend = rest.to_owned(),
            _ => {}
        }
    }
    steps.extend(mends);
    // A guest on DHCP may come back from a start with another lease. A node's shows at the next refresh.
    let address = match &is {
        Some(is) if before.memo.has(&Drift::Unfinished) && is.guest.asks_agent() => Value::Unknown,
        Some(is) if is_renumbered && knows_address(&model, &is.guest) => maybe_text(is.guest.static_address()),
        Some(is) if is_renumbered || (reinstalls && is.guest.asks_agent()) => Value::Unknown,
        None if was.node.is_some() && !difference::is_settled(&model.common().network) => Value::Unknown,
        _ if was.node.is_some() || (is.is_some() && steps.is_empty()) => before.address.clone(),
        Some(is) if knows_address(&model, &is.guest) => maybe_text(is.guest.static_address()),
        Some(_) if keeps_lease => before.address.clone().or(Value::Unknown),
        _ => Value::Unknown,
    };
    let last = is.as_ref().unwrap_or(&was).restart_words(is_adoption);
    let last = if reinstalls { last.replace("reboot", "reinstall") } else { last.to_owned() };
    steps.extend(((restarts || reinstalls) && !steps.is_empty()).then_some(last));
    let change = if is.is_some() { change::next(&before.change, &steps) } else { Value::Unknown };
    model.leave_choices();
    model.publish(Outputs { address, change, drift: texts([""; 0]), ..before.clone() }, is.as_ref());
    Some((model, replace))
}

/// What replaces a VM or is refused, whatever its unknown inputs turn out to be. The CLI does not let an update turn
/// into a replacement later.
fn certain_edits<M: MachineModel>(context: &Context, (prior, was): (&M, &Described), model: &M) -> Vec<Edit> {
    let so_far = difference::as_far_as_known(prior, model).find_map(|mut model| {
        model.stand_in();
        model.make_choices(&mut Choices::default());
        model.describe(&mut Input::state(&mut Diagnostics::default()), context)
    });
    let mut edits = so_far.map(|is| was.edits(&is, &prior.common().outputs)).unwrap_or_default();
    // Several inputs go into a cluster's identity, its endpoint and the route of an upgrade.
    edits.retain(|edit| {
        edit.effect >= Effect::Reinstall && !matches!(edit.subject, Subject::Setting("cluster" | "talos_version"))
    });
    edits
}

/// Reports the edits that are refused, and returns the attributes that replace the VM.
fn judge(diags: &mut Diagnostics, was: &Described, edits: &[Edit], is_adoption: bool) -> Vec<AttributePath> {
    let (hostname, noun, mut replace) = (&was.guest.hostname, was.node.as_ref().map_or("VM", |_| "node"), Vec::new());
    for Edit { subject, effect, text } in edits {
        let finding = match effect {
            Effect::Nothing | Effect::Live | Effect::Restart | Effect::Reinstall => continue,
            Effect::Refused => {
                let instead =
                    if matches!(subject, Subject::Disk(..)) { ", or add a disk under another key" } else { "" };
                let detail = match () {
                    () if text.ends_with('\n') => format!("{hostname} stays as it is, since {text}"),
                    () if text.contains(". ") => format!("{hostname} stays as it is, since {text}."),
                    () => format!("{hostname} stays as it is, since {text}. Put the old value back{instead}."),
                };
                Finding::error(subject.clone(), "This edit is refused", detail)
            }
            Effect::Replace if is_adoption => {
                let detail =
                    format!("{hostname} differs ({text}), and adoption never replaces a VM. Describe it as it is.");
                Finding::error(subject.clone(), "This disagrees with the VM", detail)
            }
            Effect::Replace => {
                // The CLI ignores a path whose own value is unchanged, so the whole attribute is named.
                replace
                    .push(AttributePath { steps: outcome::path(subject.clone()).steps.into_iter().take(1).collect() });
                let detail = format!("{hostname} will be destroyed with its disks and built again, for this: {text}.");
                Finding::warning(subject.clone(), format!("This edit replaces the {noun}"), detail)
            }
        };
        outcome::report(diags, [finding]);
    }
    replace
}

fn reinstall_warning(hostname: &str) -> Finding {
    let detail = format!(
        "{hostname} gets a new boot disk, which erases `/var` with its images, logs and local volumes, unless that is on a \
         data disk. Its VM, its MACs and its data disks stay."
    );
    Finding::warning(Subject::Whole, "This edit reinstalls the node", detail)
}

/// Checks what a node needs on its way to another Talos: each release in between, or room for a new installation.
async fn check_way(
    dc: &Datacenter,
    vm: &VmRef,
    nodes @ (old, new): (&NodeSpec, &NodeSpec),
    reinstalls: bool,
) -> Result<Vec<Finding>, Error> {
    if reinstalls {
        return node::obstacles_to_reinstall(&dc.index.require(vm).await?, nodes).await;
    }
    let mut findings = Vec::new();
    for hop in diff::hops(&old.image.build.version, new) {
        findings.extend(
            new.image.at(&hop).check(dc).await.into_iter().filter(|finding| finding.severity == Severity::Error),
        );
    }
    Ok(findings)
}

/// Looks at the VM itself, if the edit calls for that. Which disk is its boot disk may be a `guess`.
async fn check_live(
    diags: &mut Diagnostics,
    context: &Context,
    vm: &VmRef,
    (was, is): (&Described, &Described),
    guess: bool,
) {
    let (was, is) = (&was.guest.vm, &is.guest.vm);
    let is_at_stake = guess && was.hardware.disk != is.hardware.disk;
    let Some(dc) = (is_at_stake || was.may_meet_obstacles(is)).then(|| context.datacenter_if_known(diags)).flatten()
    else {
        return;
    };
    let check = async {
        let (found, disk) = (dc.index.require(vm).await?, was.hardware.disk.key());
        let unclear = (is_at_stake && found.config.boot_disk().as_ref() != Some(&disk))
            .then(|| unclear_boot_disk(&found.vm, &disk));
        Ok(was
            .obstacles(dc, &found, is)
            .await?
            .into_iter()
            .chain(unclear)
            .chain(was.dormant_rules(&found, is).await?)
            .collect())
    };
    on_host::report(diags, check.await);
}

/// Refuses to edit `disk` of a VM that we did not make, when that may not be the one that its owner means.
pub fn unclear_boot_disk(vm: impl Display, key: &str) -> Finding {
    let detail = format!(
        "Proxmox does not say that {vm} boots from {key}, which `disk` was taken to be. If that is the disk to change, name \
         its `bus` and `slot`. Otherwise put the boot disk first in the VM's boot order; an imported VM then has to be \
         imported again."
    );
    Finding::error(Subject::Setting("disk"), "Which is the boot disk?", detail)
}

/// Refuses what a stopped node cannot take, and warns of restarting a control plane that etcd cannot do without.
fn check_talos(
    diags: &mut Diagnostics,
    (was, is): (&Described, &Described),
    edits: &[Edit],
    memo: &Memo,
) -> Option<()> {
    let Some((was, is)) = was.node.as_ref().zip(is.node.as_ref()) else {
        let nic = unset_mtu(&was.guest.interfaces, &is.guest.interfaces).filter(|_| is.guest.has_own_seed)?;
        let detail = "Reboot it once more after this apply, or set `mtu` to that of the bridge.";
        outcome::report(
            diags,
            [Finding::warning(Subject::Nic(nic, "mtu"), "The node can keep its MTU for one boot", detail)],
        );
        return None;
    };
    let mut input = Input::configuration(diags);
    let needs_guest = was.interfaces != is.interfaces || was.labels != is.labels || was.taints != is.taints;
    let detail = "is false, but only a running node can take new network settings, labels or taints. Make those \
                  edits while it runs";
    input.at("started").require(is.vm.started || !needs_guest, "The node is stopped", detail);
    let detail = "is false, but its creation did not end. Let it run for one apply";
    input.at("started").require(is.vm.started || !memo.has(&Drift::Unfinished), "A new node has to boot", detail);

    let voters = memo.voters.filter(|_| Mandate::of(edits, memo, is.is_held()).outage && is.vm.started)?;
    let detail = format!(
        "The Kubernetes API is down while {} restarts. etcd has {}, and needs three to do without one.",
        is.hostname,
        if voters < 2 { "one voter" } else { "two voters" },
    );
    outcome::report(diags, [Finding::warning(Subject::Whole, "This restart is an outage", detail)]);
    Some(())
}
