//! Looking at a running node that a cluster is to adopt. Nothing waits and nothing is written.

use std::net::IpAddr;

use futures::{StreamExt, stream};

use super::boot::leased_address;
use super::observe::{Comparison, Live};
use crate::lifecycle::datacenter::{Datacenter, Found};
use crate::lifecycle::decide::diff::{self, Effect};
use crate::lifecycle::decide::planner::ConfigGap;
use crate::lifecycle::spec::{Adopted, ClusterSpec, Limits, Marker, NetworkSource, NodeSpec, VmRef, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::Properties;
use crate::talos::api::{Identity, TalosError};
use crate::talos::config::{Config, Role};
use crate::talos::factory::{Platform, SchematicId};

const DISAGREES: &str = "This disagrees with the running node";

/// A node as it was found.
pub struct Candidate {
    pub hostname: String,
    pub address: Option<IpAddr>,
    /// `None` for a node that we made for this cluster, and whose state was lost.
    pub adopted: Option<Adopted>,
    pub schematic: Option<SchematicId>,
    pub found: Found,
    /// Only a node whose marker says who it is may be silent, as a worker is before bootstrap.
    pub answer: Option<Answer>,
}

pub struct Answer {
    pub live: Live,
    identity: Identity,
    config: Config,
}

/// Finds out who a VM's node is. Of `node`, only the NICs count; `hint` is where it was last seen.
pub async fn examine(dc: &Datacenter, node: &NodeSpec, vm: &VmRef, hint: Option<IpAddr>) -> Result<Candidate, Error> {
    let (cluster, found) = (&node.cluster, dc.index.require(vm).await?);
    let marker = found.notes.marker.as_ref();
    if let Some(other) = marker.and_then(|marker| marker.cluster.as_ref()).filter(|other| other.id != cluster.id()) {
        let detail = format!(
            "{} is a node of a cluster {} with other secrets. Give this cluster those as `machine_secrets`.",
            found.vm, other.name
        );
        return Err(Error::about("cluster", "The node has another cluster", detail));
    }
    let member = marker.filter(|marker| marker.cluster.is_some());
    let places = [node.static_address(), marker.and_then(|marker| marker.address), hint];
    let (answer, silence) = match ask(node, &found, places).await {
        Ok(answer) => (Some(answer), None),
        Err(silence) => (None, Some(silence)),
    };
    let (hostname, adopted) = match (member, &answer) {
        (Some(Marker { hostname, adopted, .. }), _) => (hostname.clone(), adopted.clone()),
        (None, Some((address, answer))) => (answer.names().remove(0), Some(answer.adopted(node, &found, *address)?)),
        (None, None) => return Err(Error::Refused(silence.into_iter().collect())),
    };
    let (address, answer) = answer.unzip();
    Ok(Candidate {
        address: address.or(member.and_then(|marker| marker.address)),
        schematic: answer.as_ref().and_then(|answer: &Answer| answer.live.schematic.clone()),
        found,
        hostname,
        adopted,
        answer,
    })
}

/// Tries each address that the node may have. Another node of the cluster would answer too, so the UUID has to match.
async fn ask(node: &NodeSpec, found: &Found, places: [Option<IpAddr>; 3]) -> Result<(IpAddr, Answer), Finding> {
    let (vm, mut tried, mut first_cause) = (&found.vm, Vec::new(), None);
    let uuid = found.config.uuid();
    let lease = leased_address(node, vm);
    let mut places = std::pin::pin!(stream::iter(places).chain(stream::once(lease)));
    while let Some(place) = places.next().await {
        let Some(address) = place.filter(|address| !tried.contains(address)) else { continue };
        tried.push(address);
        let cause = match Answer::read(&node.cluster, address).await {
            Ok(answer) => match answer.identity.uuid.as_ref().zip(uuid.as_ref()) {
                Some((its, ours)) if !its.eq_ignore_ascii_case(ours) => {
                    format!("the node at {address} is {}, which runs on another VM", answer.identity.hostname)
                }
                _ => return Ok((address, answer)),
            },
            Err(Error::Talos(error @ TalosError::Foreign(_))) => format!(
                "{error}. A node that has no config yet cannot be adopted; `-replace` builds it anew in this cluster"
            ),
            Err(error) => error.to_string(),
        };
        first_cause.get_or_insert(cause);
    }
    let cause = first_cause.unwrap_or("it has no fixed address, and its guest agent tells none".to_owned());
    let detail = format!(
        "{vm} was left as it is, since {cause}. It has to run with this cluster's secrets, at the `address` of its \
         primary NIC."
    );
    Err(Finding::not_yet(Subject::Setting("cluster"), format!("{} cannot be adopted", node.vm.hardware.name), detail))
}

impl Answer {
    async fn read(cluster: &ClusterSpec, address: IpAddr) -> Result<Self, Error> {
        let live = Live::read(cluster, address).await?;
        let identity = live.api.identity().await?;
        Ok(Self { config: live.active(&identity.hostname)?, identity, live })
    }

    /// What its hostname may be written as, the spelling that changes least first.
    fn names(&self) -> Vec<String> {
        let Identity { hostname, domain, .. } = &self.identity;
        let full = if domain.is_empty() { hostname.clone() } else { format!("{hostname}.{domain}") };
        let short = (!self.config.registers_with_domain()).then(|| hostname.clone());
        let names = self.config.hostname().map(str::to_owned).into_iter().chain(short).chain([full]);
        names.map(|name| name.to_lowercase()).collect()
    }

    fn adopted(&self, node: &NodeSpec, Found { vm, config, .. }: &Found, address: IpAddr) -> Result<Adopted, Error> {
        let refuse = |why| Error::refused("The node cannot be adopted", format!("{vm} {why}."));
        let platform = (self.identity.platform.parse()).map_err(|_| {
            refuse(format!("runs Talos for platform {}, not `nocloud` or `metal`", self.identity.platform))
        })?;
        let disk = self.identity.system_disk.clone();
        let disk = disk.ok_or_else(|| refuse("still runs from its ISO. Let it install Talos first".to_owned()))?;

        let has_drive = config.cloud_init_drive().is_some();
        let has_snippet = Properties::parse(config.get("cicustom").unwrap_or_default(), "").get("network").is_some();
        let given = config.ip_config(node.primary);
        let is_in_drive = has_drive && [given.ipv4, given.ipv6].iter().flatten().any(|(net, _)| net.addr() == address);
        let network = match platform {
            Platform::Metal => NetworkSource::Config,
            _ if (has_drive && has_snippet) || (self.config.assigns(address) && !is_in_drive) => NetworkSource::Config,
            _ if has_drive => NetworkSource::Drive,
            _ => NetworkSource::Seed,
        };
        Ok(Adopted {
            platform,
            network,
            install_disk: Some(disk).filter(|disk| *disk != node.vm.hardware.boot_device()),
        })
    }
}

impl Candidate {
    /// What stands in the way of adopting it as `node`, and what that would do. Its VM `has` some hardware now.
    pub fn judge(&self, node: &NodeSpec, has: &VmSpec) -> Vec<Finding> {
        let (mut findings, mut later) = (self.disagreements(&node.cluster, node), Vec::new());
        for edit in diff::of_node_vm(has, node, &Limits::default()) {
            if edit.effect >= Effect::Replace {
                let detail = format!(
                    "Adoption never replaces a node, and {} would need that for this: {}.",
                    self.hostname, edit.text
                );
                findings.push(Finding::error(edit.subject, DISAGREES, format!("{detail} Describe the VM as it is.")));
            } else if edit.effect == Effect::Restart || edit.subject == Subject::Setting("host") {
                later.push(edit.text);
            }
        }
        if let Some(answer) = self.answer.as_ref().filter(|_| findings.is_empty()) {
            match answer.live.compare(node) {
                Ok(comparison) => findings.extend(self.weigh(answer, node, &comparison, &mut later)),
                Err(Error::Refused(refusals)) => findings.extend(refusals),
                Err(error) => findings.push(Finding::error(Subject::Whole, "Unreadable config", error.to_string())),
            }
        }
        if !later.is_empty() {
            let detail = format!("Adoption restarts nothing, so the next apply will: {}.", later.join("; "));
            findings.push(Finding::warning(Subject::Whole, format!("{} needs another apply", self.hostname), detail));
        }
        findings
    }

    fn disagreements(&self, cluster: &ClusterSpec, node: &NodeSpec) -> Vec<Finding> {
        let (hostname, mut findings) = (&self.hostname, Vec::new());
        let mut check = |holds: bool, subject, detail: String| {
            findings.extend((!holds).then(|| Finding::error(subject, DISAGREES, detail)));
        };
        let (answer, member) =
            (self.answer.as_ref(), self.found.notes.marker.as_ref().and_then(|of| of.cluster.as_ref()));
        check(
            node.hostname == *hostname
                || (member.is_none() && answer.is_some_and(|it| it.names().contains(&node.hostname))),
            Subject::Setting("hostname"),
            format!("{} calls itself {hostname}, and is never renamed. Write that, or leave it out.", self.found.vm),
        );
        if let Some(role) = answer.and_then(|answer| answer.config.role()).or(member.map(|member| member.role)) {
            check(role == node.role, Subject::Setting("role"), format!("{hostname} is a {role}. Write that."));
        }
        if let Some((wanted, found)) = node.static_address().zip(self.address) {
            let detail = format!("{hostname} is at {found}, not at {wanted}. Write the address that it has.");
            check(wanted == found, Subject::Nic(node.primary, "address"), detail);
        }
        if let Some(secure) = answer.map(|answer| answer.identity.secure_boot) {
            let detail = format!("Set it to {secure}, or the next upgrade of {hostname} would not boot.");
            check(secure == node.image.build.secure_boot, Subject::Setting("secure_boot"), detail);
        }
        let recorded = member.map(|member| &member.contract);
        if !cluster.contract_is_stated && recorded != Some(&cluster.settings.contract.to_string()) {
            let which = recorded.cloned().unwrap_or_else(|| {
                "the minor that its config was generated for: the `talos_version` of `talos_machine_configuration`, \
                 which is 1.13 if unset"
                    .to_owned()
            });
            let detail = format!("To adopt {hostname}, set the cluster's `config_contract` to {which}.");
            findings.push(Finding::error(Subject::Setting("cluster"), "The config contract is not known", detail));
        }
        findings
    }

    fn weigh(
        &self,
        answer: &Answer,
        node: &NodeSpec,
        comparison: &Comparison,
        later: &mut Vec<String>,
    ) -> Vec<Finding> {
        let (hostname, Comparison { wanted, differences, gap }) = (&self.hostname, comparison);
        let mut findings = Vec::from_iter(answer.live.guard(node, comparison).err());
        for fixed in differences.iter().filter(|each| each.changes_identity()) {
            let detail = format!(
                "{hostname} has another `{}` than the cluster, and that cannot change. Give the cluster the `name`, \
                 `endpoint`, subnets and `dns_domain` that its nodes have.",
                fixed.path
            );
            findings.push(Finding::error(Subject::Setting("cluster"), DISAGREES, detail));
        }
        if let Some(issuer) = answer
            .config
            .issuer()
            .filter(|issuer| node.role == Role::ControlPlane && wanted.config().issuer() != Some(issuer))
        {
            let detail =
                format!("The tokens of this cluster come from {issuer}. Give it that as `service_account_issuer`.");
            findings
                .extend(findings.is_empty().then(|| Finding::error(Subject::Setting("cluster"), DISAGREES, detail)));
        }
        if let Some(address) = self.address.filter(|address| answer.config.assigns(*address))
            && node.network_source() == NetworkSource::Config
            && !wanted.config().assigns(address)
        {
            let detail = format!("{hostname} has {address} from its machine config, and would lose it. Write it here.");
            findings.push(Finding::error(Subject::Nic(node.primary, "address"), DISAGREES, detail));
        }
        if answer.live.runs_other_system(node) {
            later.push(format!("install Talos {} with the configured contents", node.image.build.version));
        }
        if !node.drive_edit(node, &self.found.config).is_empty() {
            later.push("change the addresses in its cloud-init drive".to_owned());
        }
        if !differences.is_empty() {
            let fate = if *gap == ConfigGap::Live {
                "This apply sends the new config, which needs no reboot."
            } else {
                later.push("reboot with the new config".to_owned());
                "That takes a reboot, so this apply sends nothing."
            };
            let lines: Vec<String> = differences.iter().map(|each| format!("  {each}")).collect();
            let detail = format!(
                "Values are left out, since they can be secret.\n\n{}\n\n{fate} To keep a setting, add it to `patches`.",
                lines.join("\n")
            );
            findings.push(Finding::warning(Subject::Whole, format!("The config of {hostname} will change"), detail));
        }
        findings
    }
}
