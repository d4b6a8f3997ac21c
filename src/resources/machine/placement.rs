//! Choosing a guest's host and addresses, for a plan or for good.

use futures::future::try_join_all;
use tf_provider::Diagnostics;

use super::{Described, MachineModel};
use crate::lifecycle::datacenter::{Booking, Datacenter, Where, Wish};
use crate::lifecycle::spec::Hosts;
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::HostName;
use crate::resources::support::{Choices, Context, Input, text};

/// A model as it would be with some choices; `None` while part of it is unknown or wrong.
fn sketch<M: MachineModel>(context: &Context, mut model: M, choices: &mut Choices<'_>) -> Option<Described> {
    model.stand_in();
    model.make_choices(choices);
    model.describe(&mut Input::state(&mut Diagnostics::default()), context)
}

/// Gives a model the host and the addresses that it leaves open. One that cannot be read yet stays as it is.
pub async fn place<M: MachineModel>(
    context: &Context,
    dc: &Datacenter,
    model: &M,
    booking: Booking,
) -> Result<M, Error> {
    let (common, mut placed) = (model.common(), model.clone());
    let Some(Described { guest, node }) = sketch(context, model.clone(), &mut Choices::default()) else {
        return Ok(placed);
    };
    let host = match &guest.vm.placement.hosts {
        hosts if common.host.is_null() => Where::OneOf(survey(context, dc, model, hosts).await?),
        _ => Where::At(guest.vm.host.clone()),
    };
    let (draws, mut footprint) = (common.draws(), guest.footprint());
    footprint.addresses = common.fixed_addresses().map(|(_, address)| address).collect();
    footprint.addresses.extend(node.as_ref().and_then(|node| node.cluster.settings.vip));
    let wish = Wish {
        group: node.map(|node| (node.cluster.name().to_owned(), node.role)),
        pools: draws.iter().filter_map(|draw| Some((draw.subject(), draw.pool.clone()?))).collect(),
        vm: guest.vm.id,
        hostname: guest.hostname,
        footprint,
        host,
    };
    let seat = dc.book(&wish, booking).await?;
    placed.common_mut().host = text(seat.host);
    draws.iter().zip(seat.addresses).for_each(|(draw, address)| placed.common_mut().settle(draw, Some(address)));
    Ok(placed)
}

/// What each candidate lacks for a model.
async fn survey<M: MachineModel>(
    context: &Context,
    dc: &Datacenter,
    model: &M,
    hosts: &Hosts,
) -> Result<Vec<(HostName, Vec<Finding>)>, Error> {
    let mut all = Vec::from_iter(dc.inventory.hosts().await?.into_iter().map(|host| host.name));
    if let Hosts::Among(named) = hosts {
        // A typo would empty the host that was meant.
        if let Some(unknown) = named.iter().find(|host| !all.contains(host) && !dc.index.is_lost(host)) {
            let detail =
                format!("`hosts` names {unknown}, which Proxmox does not have. Its hosts are: {}.", listed(&all));
            return Err(Error::about("hosts", "Unknown Proxmox host", detail));
        }
        all.retain(|host| named.contains(host));
    }
    let ask = async |host: HostName| {
        let lacks = async {
            let (facts, mut there) = (dc.host(&host).await?, model.clone());
            there.common_mut().host = text(&host);
            let mut choices = Choices { facts: Some(&facts), ..Choices::default() };
            match sketch(context, there, &mut choices) {
                Some(Described { guest, .. }) => guest.lacks(dc, !model.common().exists).await,
                None => Ok(choices.findings),
            }
        };
        let lacks = match lacks.await {
            Err(Error::Refused(findings)) => findings,
            Err(Error::Proxmox(error)) if error.is_unrelayed() => {
                vec![Finding::not_yet(Subject::Whole, "No answer", format!("{host} does not answer."))]
            }
            lacks => lacks?,
        };
        Ok::<_, Error>((host, lacks))
    };
    try_join_all(all.into_iter().map(ask)).await
}
