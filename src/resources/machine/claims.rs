//! What a VM of a plan cannot share with another.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tf_provider::Diagnostics;

use super::MachineModel;
use super::described::Described;
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Hosts, NodeSpec, short_name};
use crate::plugin::Report;
use crate::resources::support::{Claim, Claimant, Context, Fate, field, outcome, text};
use crate::talos::config::Role;

/// Fails if another VM of this plan has the same name, id, MAC or Talos address. A node's name is its hostname within
/// its cluster, and that of any other VM is its own on its host.
pub fn claim(
    diags: &mut Diagnostics,
    context: &Context,
    model: &impl MachineModel,
    described: Option<&Described>,
    fate: Fate,
) -> Option<()> {
    let (hardware, (cluster, hostname)) = (model.common(), model.membership());
    let (noun, name, claim, at) = if cluster.is_null() {
        let host = if hardware.candidates.is_some() { text("whichever host") } else { hardware.host.clone() };
        let (host, name) = (host.as_option()?, hardware.name.as_ref_option()?);
        ("VM", name, Claim::Name { host, name: name.clone() }, "name")
    } else {
        let (cluster, name) = (field(cluster, |handle| &handle.settings.name).as_option()?, hostname.as_ref_option()?);
        ("node", name, Claim::Hostname { cluster, hostname: name.clone() }, "hostname")
    };
    let node = described.and_then(|described| described.node.as_ref());
    let id = hardware.vm_id.as_option().and_then(|id| id.try_into().ok());
    let is_set =
        |(address, _): &(IpAddr, Subject)| described.is_none_or(|it| !hardware.is_stand_in(&it.guest.vm, *address));
    // A VM may have been found with one address on two NICs.
    let macs = BTreeMap::from_iter(hardware.macs().map(|(index, mac)| (mac, index)));
    // A VM that this plan destroys is known only by the host that it is on.
    let chosen = described.filter(|it| it.node.is_none() && hardware.candidates.is_some() && it.is_placed());
    let chosen = chosen.map(|it| Claim::Name { host: it.guest.vm.host.to_string(), name: name.clone() });
    let claims = std::iter::once(claim)
        .chain(chosen)
        .map(|claim| (claim, Subject::Setting(at)))
        .chain(node.into_iter().flat_map(names).map(|claim| (claim, Subject::Setting(at))))
        .chain(
            described.into_iter().flat_map(addresses).filter(is_set).map(|(address, at)| (Claim::Address(address), at)),
        )
        .chain(described.into_iter().flat_map(disks))
        .chain(id.map(|id| (Claim::VmId(id), Subject::Setting("vm_id"))))
        .chain(macs.into_iter().map(|(mac, index)| (Claim::Mac(mac), Subject::Nic(index, "mac"))));
    for (claim, subject) in claims {
        let Some(rival) = context.claims.make(claim.clone(), Claimant { name: name.clone(), fate }) else { continue };
        if let (Claim::Address(address), Fate::Moved) = (&claim, rival.fate) {
            return refuse_vacated(diags, *address, (&rival.name, name));
        }
        let at = outcome::path(subject);
        if [fate, rival.fate].contains(&Fate::Destroyed) {
            let detail = format!(
                "This plan destroys a {noun} and creates another with {claim}. If its key or resource was only renamed, \
                 add a `moved` block, which keeps the {noun}. Otherwise remove the old one in one apply, and add the \
                 new one in the next."
            );
            return diags.fail(at, format!("A {noun} would be destroyed and made again"), detail);
        }
        let why = if *name != rival.name && at.to_string() == "hostname" { " A domain does not count." } else { "" };
        let detail = format!(
            "Two {noun}s of this plan, {} and {name}, have {claim}.{why} Give each its own `{at}`.",
            rival.name
        );
        return diags.fail(at, format!("Two {noun}s cannot share this"), detail);
    }
    Some(())
}

/// Fails if this plan gives away the address that a node leaves. Nothing orders the one after the other.
pub fn claim_vacated(
    diags: &mut Diagnostics,
    context: &Context,
    hostname: &str,
    address: Option<IpAddr>,
) -> Option<()> {
    let claimant = Claimant { name: hostname.to_owned(), fate: Fate::Moved };
    let rival = context.claims.make(Claim::Address(address?), claimant)?;
    refuse_vacated(diags, address?, (hostname, &rival.name))
}

/// Either of the two may be planned first.
fn refuse_vacated(diags: &mut Diagnostics, address: IpAddr, (holder, taker): (&str, &str)) -> Option<()> {
    let detail = format!("{taker} is to get {address}, which {holder} still has. Move {holder} in an apply before.");
    diags.fail("network", "Address is in use", detail)
}

/// Warns if another control plane of this plan has, or would get, the host that was left to us for this one.
pub fn claim_host(diags: &mut Diagnostics, context: &Context, described: &Described) {
    let is_chosen = |node: &&NodeSpec| node.vm.placement.hosts != Hosts::Named && described.is_placed();
    let Some(node) = described.node.as_ref().filter(|node| node.role == Role::ControlPlane).filter(is_chosen) else {
        return;
    };
    let claim = Claim::Host { cluster: node.cluster.name().to_owned(), host: node.vm.host.to_string() };
    if let Some(other) = context.claims.make(claim, Claimant { name: node.hostname.clone(), fate: Fate::Kept }) {
        let detail = format!(
            "{} and {} are both on {}, so one failure takes two members of etcd. Migrate one of them in Proxmox once \
             there is a host for it. If this is as you want it, name their `host`.",
            other.name, node.hostname, node.vm.host
        );
        diags.warn("host", "Control planes share a host", detail);
    }
}

/// What Kubernetes and etcd will call a node, where its hostname alone does not say.
fn names(node: &NodeSpec) -> impl Iterator<Item = Claim> {
    let cluster = || node.cluster.name().to_owned();
    let short = Some(node.node_name()).filter(|name| *name != node.hostname);
    let member = (node.role == Role::ControlPlane).then(|| short_name(&node.hostname));
    let member = member.map(|name| Claim::Member { cluster: cluster(), name: name.to_owned() });
    short.map(|name| Claim::Hostname { cluster: cluster(), hostname: name.to_owned() }).into_iter().chain(member)
}

/// Two guests that write to one disk destroy it, unless it is marked as shared.
fn disks(Described { guest, .. }: &Described) -> impl Iterator<Item = (Claim, Subject)> {
    let alone = guest.vm.hardware.attached.iter().filter(|(_, disk)| !disk.options.extra.contains_key("shared"));
    alone.map(|(serial, disk)| {
        (Claim::Disk(format!("{} on {}", disk.backing, guest.vm.host)), Subject::Disk(Some(serial.clone()), "volume"))
    })
}

fn addresses(Described { guest, node }: &Described) -> Vec<(IpAddr, Subject)> {
    if node.is_none() {
        let own = guest.static_address().filter(|_| guest.is_talos());
        return Vec::from_iter(own.map(|address| (address, Subject::Setting("address"))));
    }
    let nics = guest.interfaces.iter().enumerate();
    nics.flat_map(|(at, nic)| nic.statics().map(move |fixed| (fixed.address.addr(), Subject::Nic(at, "address"))))
        .collect()
}
