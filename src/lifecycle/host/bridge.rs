//! Changing a host's bridges.
//!
//! A reload applies what anyone has staged, and briefly disturbs the host's network. So nothing starts while changes
//! are staged, and the bridges that one apply changes on a host together share one reload.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::lifecycle::datacenter::{Datacenter, Needs};
use crate::lifecycle::operation::{Group, Keyed, Operation};
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::network::{BridgeSettings, HostNetwork};
use crate::proxmox::{BridgeName, HostName};

/// The CLI starts sibling resources within moments of each other. A batch closes once none has come for this long.
const QUIET: Duration = Duration::from_secs(1);

/// What is to become of one bridge.
#[derive(Clone, Debug, PartialEq)]
pub enum BridgeChange {
    /// It is made, and must not exist.
    Create(BridgeSettings),
    Update(BridgeSettings),
    Delete,
}

/// One resource's part in a batch.
pub struct Order {
    name: BridgeName,
    change: BridgeChange,
    staged: AtomicBool,
    outcome: OnceLock<Result<(), Vec<Finding>>>,
}

impl Order {
    pub fn new(name: BridgeName, change: BridgeChange) -> Arc<Self> {
        Arc::new(Self { name, change, staged: AtomicBool::new(false), outcome: OnceLock::new() })
    }

    /// Whether the host's configuration has it, even if the reload then failed.
    pub fn was_staged(&self) -> bool {
        self.staged.load(Relaxed)
    }

    fn conclude(&self, result: Result<(), &Error>) {
        let _ = self.outcome.set(result.map_err(|error| match error {
            Error::Refused(findings) => findings.clone(),
            error => vec![Finding::error(
                Subject::Whole,
                format!("Could not change bridge {}", self.name),
                error.to_string(),
            )],
        }));
    }
}

/// The changes that wait for each host.
#[derive(Default)]
pub struct Bridges(Keyed<HostName, Mutex<Vec<Arc<Order>>>>);

impl Bridges {
    /// Everything that can be known to fail in changing a host's network, perhaps by giving one of its bridges other settings.
    pub async fn check(
        dc: &Datacenter,
        host: &HostName,
        edit: Option<(&BridgeName, &BridgeSettings)>,
    ) -> Result<Vec<Finding>, Error> {
        let mut needs = Needs::default();
        needs.grant(format!("/nodes/{host}"), &["Sys.Modify"]);
        needs.grant("/sdn/zones/localnetwork", &["SDN.Use"]);
        let mut findings = needs.check(dc, host, None).await?;
        let network = dc.proxmox.brief().network(host).await?;
        findings.extend(edit.and_then(|(name, wanted)| lockout(host, &network, name, wanted)));
        if network.staged.is_some() {
            let detail = format!("The apply refuses to start until those on {host} are applied or reverted.");
            findings.push(Finding::warning(Subject::Setting("host"), "Other network changes are staged", detail));
        }
        Ok(findings)
    }

    /// A bridge as it is now; `None` only if it is proven gone.
    pub async fn look(dc: &Datacenter, host: &HostName, name: &BridgeName) -> Result<Option<BridgeSettings>, Error> {
        let network = dc.proxmox.brief().network(host).await?;
        if network.staged.is_some() {
            let detail =
                format!("{host} has staged network changes, and Proxmox shows those instead of what is in effect.");
            return Err(Error::refused("Network changes are staged", detail));
        }
        let (bridge, path) = (network.bridge(name), format!("/sdn/zones/localnetwork/{name}"));
        if bridge.is_none()
            && !dc.inventory.privileges(&path).await?.iter().any(|held| held == "SDN.Use" || held == "SDN.Audit")
        {
            let detail =
                format!("{} lacks SDN.Use on {path}, without which the bridge is hidden.", dc.proxmox.principal());
            return Err(Error::refused("The bridge is out of sight", detail));
        }
        Ok(bridge)
    }

    /// Carries out an order. Whoever gets the host's turn carries out all that are waiting.
    pub async fn submit(
        &self,
        dc: &Datacenter,
        op: &Operation,
        host: &HostName,
        order: &Arc<Order>,
    ) -> Result<(), Error> {
        op.step(format!("changing the network of {host}"));
        let queue = self.0.get(host.clone());
        let waiting = || queue.lock();
        waiting().push(order.clone());
        let _turn = dc.turns.take(op, Group::Network(host.clone())).await;
        if order.outcome.get().is_none() {
            let mut count = 0;
            while std::mem::replace(&mut count, waiting().len()) != count {
                tokio::time::sleep(QUIET).await;
            }
            let batch = std::mem::take(&mut *waiting());
            let result = carry_out(dc, host, &batch).await;
            batch.iter().for_each(|order| order.conclude(result.as_ref().copied()));
        }
        // There is no outcome if the operation that had taken this order ran out of time.
        order.outcome.get().cloned().ok_or(Error::Interrupted)?.map_err(Error::Refused)
    }
}

async fn carry_out(dc: &Datacenter, host: &HostName, batch: &[Arc<Order>]) -> Result<(), Error> {
    let before = dc.proxmox.network(host).await?;
    if let Some(diff) = &before.staged {
        let detail = format!(
            "{host} has network changes that are staged and not applied. A reload would apply them too, so nothing was \
             changed. Apply or revert them under System > Network on that host, then apply again.\n\n{diff}"
        );
        return Err(Error::refused("Other network changes are staged", detail));
    }
    // Deletions go first, since they may free a port.
    let (deletions, others): (Vec<_>, Vec<_>) = batch.iter().partition(|order| order.change == BridgeChange::Delete);
    for order in deletions.into_iter().chain(others) {
        match stage(dc, host, &before, order).await {
            Ok(()) => order.staged.store(true, Relaxed),
            Err(error) => order.conclude(Err(&error)),
        }
    }
    let after = dc.proxmox.network(host).await?;
    let ports = |order: &Order| [&before, &after].map(|network| network.bridge(&order.name).unwrap_or_default().ports);
    let is_ours = |name: &str| {
        batch
            .iter()
            .any(|order| order.name.to_string() == name || ports(order).iter().any(|ports| ports.contains(name)))
    };
    let mut foreign = before.differences(&after);
    foreign.retain(|name| !is_ours(name));
    if !foreign.is_empty() {
        let detail = format!(
            "Someone changed {} on {host} while our changes were being staged, so the network was not reloaded. Review \
             and apply or revert the staged changes under System > Network on that host.",
            listed(&foreign)
        );
        return Err(Error::refused("Other network changes are staged", detail));
    }
    if after.staged.is_some() {
        dc.proxmox.reload_network(host).await?;
        dc.forget_inventory();
    }
    Ok(())
}

/// Refuses an edit that would take the host's own address away.
fn lockout(host: &HostName, network: &HostNetwork, name: &BridgeName, wanted: &BridgeSettings) -> Option<Finding> {
    let method = network.dynamic_method(name).filter(|_| network.bridge(name).as_ref() != Some(wanted))?;
    let detail = format!(
        "{host} gets an address on {name} by the method `{method}`. Any edit through Proxmox's API switches that off, \
         which can cut the host off. Describe the bridge as it is, and edit it in /etc/network/interfaces on {host}."
    );
    Some(Finding::error(Subject::Setting("name"), "This bridge cannot be edited", detail))
}

async fn stage(dc: &Datacenter, host: &HostName, network: &HostNetwork, order: &Order) -> Result<(), Error> {
    let name = &order.name;
    let refuse = |summary, detail| Err(Error::about("name", summary, detail));
    let wanted = match (&order.change, network.bridge(name)) {
        (BridgeChange::Create(_), _) if network.kind(&name.to_string()).is_some() => {
            let detail = format!(
                "{host} has an interface {name} that this resource's state does not hold. Choose another name, or add \
                 an `import` block with the line\n\n  id = \"{host}/{name}\""
            );
            return refuse("The bridge exists already", detail);
        }
        (BridgeChange::Update(settings), _) if let Some(refusal) = lockout(host, network, name, settings) => {
            return Err(refusal.into());
        }
        (BridgeChange::Create(settings) | BridgeChange::Update(settings), _) => Some(settings),
        (BridgeChange::Delete, None) => return Ok(()),
        (BridgeChange::Delete, Some(_)) => {
            let mut users = dc.vms_that(Some(host), |config| config.uses_bridge(name)).await?;
            users.extend(network.routes(name).then(|| "the host's own default route".to_owned()));
            if !users.is_empty() {
                let detail = format!(
                    "Deleting {name} on {host} would cut off: {}. Move that to another bridge first, or let go of this \
                     one with a `removed` block.",
                    listed(&users)
                );
                return refuse("The bridge is in use", detail);
            }
            None
        }
    };
    Ok(dc.proxmox.stage_bridge(host, name, wanted).await?)
}
