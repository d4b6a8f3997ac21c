//! A node's machine config.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::NodeSpec;
use crate::lifecycle::{Finding, Subject};
use crate::nocloud::{Addressing, Interface};
use crate::talos::config::{self, Component, Config, LinkRef, NodeSettings, Problem, Rendered, Role};
use crate::talos::secrets::Ca;

impl NodeSpec {
    /// Its machine config, with warnings; or what is wrong with it.
    pub fn render(&self) -> Result<(Rendered, Vec<Finding>), Vec<Finding>> {
        self.render_with(&self.settings(&[]).map_err(|finding| vec![finding])?)
    }

    /// Whether the other is sure to have the same config, to judge by what goes into that.
    pub fn renders_as(&self, other: &Self) -> bool {
        let [ours, its] = [self, other]
            .map(|node| (&node.cluster.settings, &node.cluster.secrets, node.layers(), node.settings(&[]).ok()));
        ours == its && !self.cluster.has_past() && !other.cluster.has_past()
    }

    /// Its config in a form that may be shown.
    pub fn masked_config(&self) -> Option<String> {
        let (settings, cluster) = (self.settings(&[]).ok()?, &self.cluster);
        Some(self.render_with(&settings).ok()?.0.config().masked(&cluster.settings, &settings, &cluster.secrets))
    }

    /// Its config for a node that runs `live`. Only `talos_kubernetes` moves Kubernetes, so each component keeps the
    /// version that it has.
    pub fn render_over(&self, live: &Config) -> Result<Rendered, Vec<Finding>> {
        let mut rendered = self.render_beside(live)?;
        rendered.edit(|config| {
            for component in Component::of(self.role) {
                live.kubernetes_version(*component)
                    .inspect(|version| config.set_kubernetes_version(*component, version));
            }
        });
        Ok(rendered)
    }

    /// Its config with the CAs and the endpoint of `live`, which is its own or a control plane's: `talos_kubernetes` moves
    /// those too. A control plane adds a new VIP and a new name by itself.
    pub fn render_beside(&self, live: &Config) -> Result<Rendered, Vec<Finding>> {
        let (cluster, mut kept) = (&self.cluster, self.cluster.former_vips());
        kept.retain(|vip| self.holds_several_vips() && live.vips().contains(vip));
        let mut rendered = self.render_with(&self.settings(&kept).map_err(|finding| vec![finding])?)?.0;
        if cluster.has_past() {
            rendered.edit(|config| {
                for (ca, trust) in Ca::BOTH.into_iter().filter_map(|ca| Some((ca, live.trust(ca, &cluster.secrets)?))) {
                    config.set_trust(ca, &cluster.secrets, &trust);
                }
                self.keep_endpoint(config, live);
            });
        }
        Ok(rendered)
    }

    /// Up to Talos 1.11 a link has one.
    pub fn holds_several_vips(&self) -> bool {
        self.role == Role::ControlPlane && self.image.build.version.contract().numbers() >= (1, 12)
    }

    fn keep_endpoint(&self, config: &mut Config, live: &Config) {
        let (cluster, has) = (&self.cluster, live.api_names());
        let old = live.endpoint().filter(|endpoint| cluster.has_left(endpoint));
        old.iter().for_each(|endpoint| config.set_endpoint(endpoint));
        if self.role == Role::Worker {
            return;
        }
        let mut names = Vec::from_iter(config.api_names().into_iter().map(str::to_owned));
        for access in [cluster.access()].iter().chain(&cluster.former) {
            let is_in_use =
                old.as_ref().is_some_and(|old| [old, &cluster.settings.endpoint].contains(&&access.endpoint));
            if (is_in_use || has.contains(&access.host().as_str())) && !names.contains(&access.host()) {
                names.push(access.host());
            }
        }
        // Another order would restart the API server for nothing.
        let is_same = BTreeSet::from_iter(names.iter().map(String::as_str)) == BTreeSet::from_iter(has.iter().copied());
        config.set_api_names(&if is_same { has.into_iter().map(str::to_owned).collect() } else { names });
    }

    fn settings(&self, former_vips: &[IpAddr]) -> Result<NodeSettings, Finding> {
        let vip = self.cluster.settings.vip.filter(|_| self.role == Role::ControlPlane);
        let primary_link = self.link_for(vip).ok_or_else(|| {
            let detail = format!(
                "The cluster's `vip` {} is in no subnet of {}. Control planes announce it on their own network, so \
                 choose a free address there.",
                vip.map(|vip| vip.to_string()).unwrap_or_default(),
                self.hostname
            );
            Finding::error(Subject::Nic(self.primary, "address"), "The VIP is outside the node's subnets", detail)
        })?;
        let former = former_vips.iter().map(|vip| (*vip, self.link_for(Some(*vip)).unwrap_or(primary_link.clone())));
        Ok(NodeSettings {
            role: self.role,
            talos_version: self.image.build.version.clone(),
            hostname: self.hostname.clone(),
            install_disk: self.install_disk(),
            links: self.links(),
            installer_image: self.image.installer.clone(),
            kernel_args: self.image.kernel_args.clone(),
            former_vips: former.collect(),
            primary_link,
            advertised_subnets: self.advertised_subnets(),
            nameservers: self.nameservers.clone(),
            search_domains: self.cluster.search_domains.clone(),
            labels: self.topology().chain(self.labels.clone()).collect(),
            taints: self.taints.clone(),
        })
    }

    /// Its lists of patches in order, each with its name in the cluster.
    fn layers(&self) -> [(Option<&'static str>, &Vec<String>); 3] {
        let of_role = match self.role {
            Role::ControlPlane => (Some("control_plane_patches"), &self.cluster.control_plane_patches),
            Role::Worker => (Some("worker_patches"), &self.cluster.worker_patches),
        };
        [(Some("patches"), &self.cluster.patches), of_role, (None, &self.patches)]
    }

    fn render_with(&self, settings: &NodeSettings) -> Result<(Rendered, Vec<Finding>), Vec<Finding>> {
        let cluster = &self.cluster;
        let (origins, patches): (Vec<_>, Vec<_>) = (self.layers().into_iter())
            .flat_map(|(list, patches)| {
                patches.iter().enumerate().map(move |(index, text)| ((list, index), text.as_str()))
            })
            .unzip();
        let locate = |problem: &Problem| match problem.patch.and_then(|patch| origins.get(patch)) {
            Some((Some(list), index)) => (
                Subject::Setting("cluster"),
                format!("In the cluster's {list}[{index}], for {}: {problem}", self.hostname),
            ),
            Some((None, index)) => {
                (Subject::Item("patches", *index), format!("In patches[{index}] of {}: {problem}", self.hostname))
            }
            None => (Subject::Whole, format!("In the machine config of {}: {problem}", self.hostname)),
        };
        match config::render(&cluster.settings, settings, &cluster.secrets, &patches) {
            Ok(rendered) => {
                let warning = |(at, detail)| Finding::warning(at, "Doubtful Talos configuration", detail);
                let warnings = rendered.warnings.iter().map(locate).map(warning).collect();
                Ok((rendered, warnings))
            }
            Err(problems) => Err(problems
                .iter()
                .map(locate)
                .map(|(at, detail)| Finding::error(at, "Invalid Talos configuration", detail))
                .collect()),
        }
    }

    /// The link on a VIP's network, found by MAC so that no interface name is needed.
    fn link_for(&self, vip: Option<IpAddr>) -> Option<LinkRef> {
        let holds_vip = |nic: &Interface| vip.is_none_or(|vip| nic.statics().any(|fixed| fixed.address.contains(&vip)));
        let nics = self.interfaces.iter().enumerate();
        let mut primary_first = nics.clone().skip(self.primary).chain(nics);
        let found = primary_first.clone().find(|(_, nic)| holds_vip(nic));
        let (index, nic) = found.or_else(|| primary_first.find(|(_, nic)| nic.ipv4 == Addressing::Dhcp))?;
        nic.vlan_link(index).map(LinkRef::Name).or(nic.mac.map(|mac| LinkRef::Mac(mac.lower())))
    }

    /// What makes etcd and the kubelet pick the primary NIC. With DHCP there, only the others can be ruled out.
    fn advertised_subnets(&self) -> Vec<String> {
        let Some(primary) = self.interfaces.get(self.primary) else { return Vec::new() };
        let others = self.interfaces.iter().filter(|nic| !std::ptr::eq(*nic, primary)).flat_map(Interface::statics);
        let excluded: Vec<String> = others.map(|fixed| format!("!{}", IpNet::from(fixed.address.addr()))).collect();
        let own = primary.statics().map(|fixed| fixed.address.trunc().to_string());
        match primary.ipv4 {
            Addressing::Dhcp if excluded.is_empty() => Vec::new(),
            Addressing::Dhcp => std::iter::once("0.0.0.0/0".to_owned()).chain(own).chain(excluded).collect(),
            _ => own.chain(excluded).collect(),
        }
    }

    /// The labels that say where it is.
    fn topology(&self) -> impl Iterator<Item = (String, String)> {
        let place = self
            .cluster
            .region
            .iter()
            .flat_map(|region| [("region", region.clone()), ("zone", self.vm.host.to_string())]);
        place.map(|(key, value)| (format!("topology.kubernetes.io/{key}"), value))
    }
}
