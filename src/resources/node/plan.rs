//! Plans for a node. Whatever can be known to fail fails here, and nothing waits.

use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::model::NodeModel;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::node_edits::{self, Edit, Effect};
use crate::lifecycle::spec::{ClusterSpec, NodeSpec, VmSpec};
use crate::lifecycle::{Finding, Subject};
use crate::plugin::Report;
use crate::resources::support::{
    Choices, Claim, Claimant, Context, Fate, Input, Text, change, field, on_host, outcome, text, timeouts,
};

/// Reads a filled model as the apply would after making its choices, without keeping them.
pub async fn dry_run(
    diags: &mut Diagnostics,
    context: &Context,
    dc: Option<&Datacenter>,
    model: &NodeModel,
    has: Option<&VmSpec>,
) -> Option<(ClusterSpec, NodeSpec)> {
    let facts = on_host::facts(diags, dc, &model.hardware.host).await;
    let (mut trial, mut choices) = (model.clone(), Choices { facts: facts.as_deref(), ..Choices::default() });
    trial.choose(&mut choices);
    outcome::report(diags, choices.findings);
    let mut input = Input::configuration(diags);
    timeouts::parse(&mut input, &model.timeouts);
    let (cluster, node) = trial.parse(&mut input, context)?;
    match node.render(&cluster) {
        Ok((_, findings)) | Err(findings) => outcome::report(diags, findings),
    }
    if let Some(dc) = dc.filter(|_| facts.is_some()) {
        on_host::report(diags, node.check(dc, has).await);
    }
    Some((cluster, node))
}

/// Checks what can be checked with no provider settings. Warnings are left to the plan, or they would show twice.
pub async fn validate(diags: &mut Diagnostics, context: &Context, mut model: NodeModel) {
    model.fill(None, None);
    dry_run(diags, context, None, &model, None).await;
    diags.warnings.clear();
}

/// `fate` is `None` for the new half of a replacement, whose claims the old half has made.
pub async fn create(diags: &mut Diagnostics, context: &Context, mut model: NodeModel, fate: Option<Fate>) -> NodeModel {
    model.fill(None, context.factory());
    let dc = context.datacenter_if_known(diags);
    let node = dry_run(diags, context, dc, &model, None).await.map(|(_, node)| node);
    if let Some(node) = &node {
        check_new(&mut Input::configuration(diags), node);
    }
    if let Some(fate) = fate {
        claim(diags, context, &model, node.as_ref(), fate);
    }
    model.defer_choices();
    model.change = node.as_ref().map_or(Value::Unknown, creation);
    (model.address, model.creation_id) = (NodeModel::planned_address(node.as_ref()), Value::Unknown);
    model.publish(node.as_ref());
    model
}

pub fn creation(node: &NodeSpec) -> Text {
    text(format!("#1: create a {} with Talos {} on {}", node.role, node.image.build.version, node.vm.host))
}

/// Rules that only a node which is yet to be installed has to keep.
fn check_new(input: &mut Input<'_>, node: &NodeSpec) {
    input.at("started").require(
        node.vm.started,
        "A new node has to boot",
        "must be true: a node takes its config at its first boot",
    );
    let (install, implied) = (node.image.install, node.image.source.install());
    let detail = format!("is {install}, but `image` is not of that kind; leave `install` out");
    input.at("install").require(implied.is_none_or(|implied| implied == install), "Conflicting image", detail);
}

pub async fn update(
    diags: &mut Diagnostics,
    context: &Context,
    prior: &NodeModel,
    mut model: NodeModel,
) -> Option<(NodeModel, Vec<AttributePath>)> {
    model.fill(Some(prior), context.factory());
    let was = prior.parse(&mut Input::state(diags), context)?;
    let has_secrets = model.cluster.as_ref_option().is_some_and(|handle| handle.has_secrets(context));
    let address = prior.address.as_deref_option().and_then(|address| address.parse().ok());
    let mut is = dry_run(diags, context, None, &model, None).await.filter(|_| has_secrets);
    let differs =
        |(cluster, node): &(ClusterSpec, NodeSpec)| node_edits::between((&was.0, &was.1), (cluster, node), address);
    // A plan with nothing to do asks Proxmox nothing.
    if is.as_ref().map(differs).is_some_and(|edits| !edits.is_empty()) {
        let dc = context.datacenter_if_known(diags);
        is = dry_run(diags, context, dc, &model, Some(&was.1.vm)).await;
    }
    let edits = is.as_ref().map(differs);
    let replace = match &edits {
        Some(edits) => judge(diags, &was.1, edits),
        None => known_replacements(prior, &model),
    };
    let node = is.map(|(_, node)| node);
    if let (Some(node), Some(edits)) = (&node, &edits) {
        let lost = if replace.is_empty() { was.1.vm.dropped_disks(&node.vm) } else { prior.hardware.data_disk_names() };
        let guard = |allowed| node.guard_data(allowed, was.0.name(), &lost).err();
        outcome::report(diags, context.allow_destroy().and_then(guard));
        if replace.is_empty() {
            check_restart(diags, context, &was, node, edits).await;
        }
    }
    claim(diags, context, &model, node.as_ref(), Fate::Kept);

    let drift: Vec<&str> = prior.drift.iter().flatten().filter_map(Text::as_deref_option).collect();
    model.defer_choices();
    model.change = edits.map_or(Value::Unknown, |edits| describe(&prior.change, &edits, &drift));
    (model.address, model.creation_id) = (prior.address.clone(), prior.creation_id.clone());
    model.publish(node.as_ref());
    Some((model, replace))
}

/// Reports the edits that are refused, and returns the attributes that replace the node.
fn judge(diags: &mut Diagnostics, node: &NodeSpec, edits: &[Edit]) -> Vec<AttributePath> {
    let (hostname, mut replace) = (&node.hostname, Vec::new());
    for Edit { subject, effect, text } in edits {
        if *effect == Effect::Refused {
            let detail = format!("{hostname} would have to {text}. Put the old value back.");
            outcome::report(diags, [Finding::error(subject.clone(), "This edit is refused", detail)]);
        } else if *effect == Effect::Replace {
            let detail = format!("{hostname} will be destroyed with its disks and built again, for this: {text}.");
            outcome::report(diags, [Finding::warning(subject.clone(), "This edit replaces the node", detail)]);
            // The CLI ignores a path whose own value is unchanged, so the whole attribute is named.
            replace.push(AttributePath { steps: outcome::path(subject.clone()).steps.into_iter().take(1).collect() });
        }
    }
    replace
}

/// What replaces a node whatever its unknown inputs turn out to be. The apply could not change its mind any more.
fn known_replacements(prior: &NodeModel, model: &NodeModel) -> Vec<AttributePath> {
    let fixed = |model: &NodeModel| {
        [
            ("cluster", field(&model.cluster, |handle| &handle.id)),
            ("hostname", model.hostname.clone()),
            ("role", model.role.clone()),
            ("firmware", model.hardware.firmware.clone()),
            ("secure_boot", model.hardware.secure_boot.and_then(text)),
            ("vm_id", model.hardware.vm_id.and_then(text)),
        ]
    };
    let changed = fixed(prior).into_iter().zip(fixed(model)).filter(|((_, was), (_, is))| is.is_value() && was != is);
    changed.map(|((name, _), _)| AttributePath::new(name)).collect()
}

async fn check_restart(
    diags: &mut Diagnostics,
    context: &Context,
    (cluster, was): &(ClusterSpec, NodeSpec),
    is: &NodeSpec,
    edits: &[Edit],
) {
    let needs_guest = was.interfaces != is.interfaces || was.labels != is.labels || was.taints != is.taints;
    let detail = "is false, but only a running node can take new network settings, labels or taints. Make those \
        edits while it runs";
    Input::configuration(diags).at("started").require(is.vm.started || !needs_guest, "The node is stopped", detail);
    if was.vm.started
        && edits.iter().any(|edit| edit.effect == Effect::Restart)
        && let Some(dc) = context.datacenter_if_known(diags)
    {
        outcome::report(diags, is.outage(dc, cluster).await);
    }
}

/// The next `change`.
fn describe(prior: &Text, edits: &[Edit], drift: &[&str]) -> Text {
    let mends = drift.iter().map(|drift| format!("mend: {drift}"));
    let mut steps: Vec<String> = edits.iter().map(|edit| edit.text.clone()).chain(mends).collect();
    let is_power = |edit: &Edit| edit.subject == Subject::Setting("started");
    if edits.iter().any(|edit| edit.effect == Effect::Restart) && !edits.iter().any(is_power) {
        steps.push("drain; reboot".to_owned());
    }
    change::next(prior, &steps)
}

pub fn destroy(diags: &mut Diagnostics, context: &Context, prior: &NodeModel) -> Option<()> {
    let (cluster, node) = prior.parse(&mut Input::state(diags), context)?;
    if let Some(allowed) = context.allow_destroy() {
        outcome::report(diags, node.guard_data(allowed, cluster.name(), &prior.hardware.data_disk_names()).err());
    }
    claim(diags, context, prior, Some(&node), Fate::Destroyed);
    diags.passed()
}

/// Fails if another node of this plan has the same hostname, address, id or MAC.
pub fn claim(diags: &mut Diagnostics, context: &Context, model: &NodeModel, node: Option<&NodeSpec>, fate: Fate) {
    let (Value::Value(cluster), Value::Value(hostname)) =
        (field(&model.cluster, |handle| &handle.settings.name), &model.hostname)
    else {
        return;
    };
    let mut claims = vec![(
        Claim::Hostname { cluster, hostname: hostname.clone() },
        Subject::Setting("hostname"),
        format!("the hostname {hostname}"),
    )];
    if let Some(node) = node {
        for (index, interface) in node.interfaces.iter().enumerate() {
            let addresses = interface.statics().map(|fixed| fixed.address.addr());
            claims.extend(addresses.map(|address| {
                (Claim::Address(address), Subject::Nic(index, "address"), format!("the address {address}"))
            }));
        }
        claims.extend(node.vm.id.map(|id| (Claim::VmId(id), Subject::Setting("vm_id"), format!("the VM id {id}"))));
    }
    claims.extend(
        model
            .hardware
            .macs()
            .map(|(index, mac)| (Claim::Mac(mac), Subject::Nic(index, "mac"), format!("the MAC address {mac}"))),
    );

    for (claim, subject, what) in claims {
        let Some(rival) = context.claims.make(claim, Claimant { name: hostname.clone(), fate }) else { continue };
        let at: AttributePath = outcome::path(subject);
        if [fate, rival.fate].contains(&Fate::Destroyed) {
            let detail = format!(
                "This plan destroys a node and creates another with {what}. If its key or resource was only renamed, add \
                 a `moved` block, which keeps the node. Otherwise remove the old one in one apply, and add the new one in the next."
            );
            return diags.reject(at, "A node would be destroyed and made again", detail);
        }
        let detail =
            format!("Two nodes of this plan, {} and {hostname}, have {what}. Give each its own `{at}`.", rival.name);
        return diags.reject(at, "Two nodes cannot share this", detail);
    }
}
