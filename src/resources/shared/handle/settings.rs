//! A cluster's arguments, which its handle carries to the nodes.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tf_provider::value::Value;
use url::Url;

use super::rollout::{self, RolloutModel};
use crate::lifecycle::spec::ClusterSpec;
use crate::resources::shared::placement::{Family, PoolModel, parse_hosts, parse_pool};
use crate::resources::support::{Flag, Input, Text, Texts, Unset, syntax, text};
use crate::talos::config::{ClusterSettings, Cni, check_label, spelled};
use crate::talos::secrets::Secrets;
use crate::talos::version::{Contract, KubernetesVersion, TalosVersion};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsModel {
    pub name: Text,
    pub talos_version: Text,
    pub kubernetes_version: Text,
    pub endpoint: Text,
    pub vip: Text,
    pub service_account_issuer: Text,
    pub config_contract: Text,
    pub extensions: Texts,
    pub cni: Text,
    pub kube_proxy: Flag,
    pub pod_subnets: Texts,
    pub service_subnets: Texts,
    pub dns_domain: Text,
    pub nameservers: Texts,
    pub search_domains: Texts,
    pub cert_sans: Texts,
    pub schedule_on_control_planes: Flag,
    pub patches: Texts,
    pub control_plane_patches: Texts,
    pub worker_patches: Texts,
    pub rollout: Value<RolloutModel>,
    pub hosts: Texts,
    pub address_pool: Value<PoolModel>,
    pub address_pool6: Value<PoolModel>,
    pub region: Text,
}

impl SettingsModel {
    /// Fills in the defaults. The contract stays what it was, whatever becomes of the Talos version.
    pub fn fill(&mut self, prior: Option<&Self>) {
        self.cni.default_to("flannel");
        self.kube_proxy.default_to(true);
        self.pod_subnets.default_to([text("10.244.0.0/16")]);
        self.service_subnets.default_to([text("10.96.0.0/12")]);
        self.dns_domain.default_to("cluster.local");
        self.schedule_on_control_planes.default_to(false);
        let derived = |source: &Text, derive: fn(&str) -> Option<String>| {
            source.as_deref().and_then(|text| derive(text).map_or(Value::Unknown, Value::Value))
        };
        self.endpoint.inherit(&derived(&self.vip, |vip| endpoint(vip).ok().map(|url| server(&url))));
        self.config_contract.inherit(&prior.map_or(Value::Null, |prior| prior.config_contract.clone()));
        self.config_contract.inherit(&derived(&self.talos_version, |version| {
            Some(version.parse::<TalosVersion>().ok()?.contract().to_string())
        }));
    }

    /// Reads settings whose defaults are filled in.
    pub fn parse(&self, input: &mut Input<'_>, secrets: Option<Secrets>) -> Option<ClusterSpec> {
        let name = input.at("name").checked(&self.name, check_name);
        let versions = self.versions(input);
        let vip = input.at("vip").maybe_with(&self.vip, syntax::ip);
        let endpoint = match &self.endpoint {
            Value::Null => input.at("endpoint").fail(
                "The cluster has no endpoint",
                "or `vip` must be set: give `vip` a free address on the control planes' network, or \
                 `endpoint` the name or address that leads to them",
            ),
            given => input.at("endpoint").secret().parse_with(given, endpoint),
        };
        let cni = input.at("cni").parse_with(&self.cni, |cni| match cni {
            "flannel" => Ok(Cni::Flannel),
            "none" => Ok(Cni::None),
            _ => Err("write `flannel`, or `none` and install another CNI yourself"),
        });
        let subnets = self.subnets(input);
        let dns_domain = input.at("dns_domain").checked(&self.dns_domain, syntax::dns_name);
        let cert_sans = input.at("cert_sans").each_checked(&self.cert_sans, check_san);
        let extensions = input.at("extensions").each_with(&self.extensions, syntax::extension);
        let nameservers = input.at("nameservers").each_with(&self.nameservers, syntax::ip);
        let search_domains = input.at("search_domains").each_checked(&self.search_domains, syntax::dns_name);
        let issuer = input.at("service_account_issuer").maybe_checked(&self.service_account_issuer, check_issuer);
        let rollout = rollout::parse(&mut input.at("rollout"), &self.rollout);
        let region = input.at("region").maybe_checked(&self.region, check_region);
        // Each node takes these in for itself, so one that is not known yet holds up nothing else.
        let (_, pool) = (parse_hosts(input, &self.hosts), parse_pool(input, Family::V4, &self.address_pool));
        let pool6 = parse_pool(input, Family::V6, &self.address_pool6);
        for (family, pool) in Family::BOTH.into_iter().zip([pool, pool6]) {
            let gateway = pool.flatten().and_then(|pool| pool.gateway).filter(|via| vip == Some(Some(*via)));
            let detail =
                "is the cluster's `vip` too, so a control plane would take the router's address. Choose a free `vip`";
            input.at(family.pool()).at("gateway").require(gateway.is_none(), "The gateway is the VIP", detail)?;
        }

        let ((talos_version, kubernetes_version, contract), (pod_subnets, service_subnets)) = (versions?, subnets?);
        let settings = ClusterSettings {
            name: name?,
            endpoint: endpoint?,
            issuer: issuer?,
            contract,
            kubernetes_version,
            vip: vip?,
            cni: cni?,
            kube_proxy: *input.at("kube_proxy").known(&self.kube_proxy)?,
            pod_subnets,
            service_subnets,
            dns_domain: dns_domain?,
            cert_sans: cert_sans?,
            schedule_on_control_planes: *input
                .at("schedule_on_control_planes")
                .known(&self.schedule_on_control_planes)?,
        };
        extensions?;
        Some(ClusterSpec {
            settings,
            contract_is_stated: false,
            secrets: secrets?,
            former: Vec::new(),
            talos_version,
            nameservers: nameservers?,
            search_domains: search_domains?,
            patches: input.at("patches").patches(&self.patches)?,
            control_plane_patches: input.at("control_plane_patches").patches(&self.control_plane_patches)?,
            worker_patches: input.at("worker_patches").patches(&self.worker_patches)?,
            rollout: rollout?,
            region: region?,
        })
    }

    fn versions(&self, input: &mut Input<'_>) -> Option<(TalosVersion, KubernetesVersion, Contract)> {
        let talos = input.at("talos_version").parse::<TalosVersion>(&self.talos_version);
        let kubernetes = input.at("kubernetes_version").parse::<KubernetesVersion>(&self.kubernetes_version);
        let contract = input.at("config_contract").parse::<Contract>(&self.config_contract);
        let (talos, kubernetes, contract) = (talos?, kubernetes?, contract?);
        check_talos(&mut input.at("talos_version"), &talos, contract)?;
        input.at("config_contract").checked(&self.config_contract, |_| contract.check_supported())?;
        check_pair(&mut input.at("kubernetes_version"), &talos, &kubernetes)?;
        Some((talos, kubernetes, contract))
    }

    fn subnets(&self, input: &mut Input<'_>) -> Option<(Vec<IpNet>, Vec<IpNet>)> {
        let mut read = |name, list: &Texts| {
            let mut input = input.at(name);
            let subnets = input.each_with(list, self::subnet)?;
            let families = |ipv4: bool| subnets.iter().filter(|subnet| subnet.addr().is_ipv4() == ipv4).count();
            let fits = !subnets.is_empty() && families(true) < 2 && families(false) < 2;
            input
                .require(fits, "Invalid subnets", "takes one subnet, or one for IPv4 and one for IPv6")
                .map(|()| subnets)
        };
        let (pods, services) = (read("pod_subnets", &self.pod_subnets), read("service_subnets", &self.service_subnets));
        let (pods, services) = (pods?, services?);
        let overlap =
            pods.iter().any(|pod| services.iter().any(|service| pod.contains(service) || service.contains(pod)));
        input.at("service_subnets").require(!overlap, "Subnets overlap", "overlaps `pod_subnets`; move one of them")?;
        Some((pods, services))
    }
}

/// Checks that a Talos release can run configs of a contract.
pub fn check_talos(input: &mut Input<'_>, talos: &TalosVersion, contract: Contract) -> Option<()> {
    input.checked(&text(talos), |_| talos.check_supported())?;
    let detail = format!(
        "is {talos}, which is older than the cluster's `config_contract` {contract}. Use a newer Talos, \
         or set `config_contract` to {}",
        talos.contract()
    );
    input.require(contract <= talos.contract(), "Talos is older than the config contract", detail)
}

/// Checks that a Talos release can run a Kubernetes release.
pub fn check_pair(input: &mut Input<'_>, talos: &TalosVersion, kubernetes: &KubernetesVersion) -> Option<()> {
    let fault = talos.supports(kubernetes).err().map(|fault| format!("does not fit: {fault}"));
    input.require(fault.is_none(), "Unsupported Talos and Kubernetes pair", fault.unwrap_or_default())
}

/// The endpoint as kubeconfigs spell it.
pub fn server(endpoint: &Url) -> String {
    spelled(endpoint).to_owned()
}

pub fn endpoint(text: &str) -> Result<Url, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = match text.parse::<IpAddr>() {
        Ok(address) => format!("https://{}", std::net::SocketAddr::new(address, 6443)),
        Err(_) if text.contains("://") => text.to_owned(),
        Err(_) if has_port => format!("https://{text}"),
        Err(_) => format!("https://{text}:6443"),
    };
    let plain = |url: &Url| {
        url.scheme() == "https" && !url.authority().contains('@') && &url[url::Position::BeforePath..] == "/"
    };
    Url::parse(&url)
        .ok()
        .filter(plain)
        .ok_or("write a host, or an https URL with no user or path, such as https://k8s.example.com:6443")
}

fn check_issuer(text: &str) -> Result<(), &'static str> {
    let is_url = Url::parse(text).is_ok_and(|url| url.scheme() == "https") && !text.contains([',', ' ']);
    if is_url { Ok(()) } else { Err("write an https URL, exactly as the cluster's tokens have it") }
}

fn subnet(text: &str) -> Result<IpNet, String> {
    let subnet = syntax::cidr(text).map_err(|_| "write a subnet, such as 10.244.0.0/16")?;
    if subnet == subnet.trunc() { Ok(subnet) } else { Err(format!("it has host bits; write {}", subnet.trunc())) }
}

/// `allow_destroy` separates names with commas, and a cluster from its node with a slash.
fn check_name(name: &str) -> Result<(), &'static str> {
    let plain = !name.contains(|c: char| c.is_control() || c == ',' || c == '/') && name.trim() == name;
    if plain && (1..=63).contains(&name.chars().count()) {
        Ok(())
    } else {
        Err("use 1 to 63 characters, with no comma or slash and no space at either end")
    }
}

fn check_region(region: &str) -> Result<(), &'static str> {
    match check_label("region", region) {
        Ok(()) if !region.is_empty() => Ok(()),
        _ => Err(
            "it becomes a label: use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
        ),
    }
}

fn check_san(name: &str) -> Result<(), &'static str> {
    let as_name = || syntax::dns_name(name.strip_prefix("*.").unwrap_or(name));
    syntax::ip(name)
        .map(drop)
        .or_else(|_| as_name())
        .map_err(|_| "write a DNS name or an IP address, with no scheme or port")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_stands_for_its_url() {
        let spelled = ["k8s.example.com", "192.0.2.1", "2001:db8::1", "lb:8443", "https://lb/"]
            .map(|text| server(&endpoint(text).unwrap()));
        let expected = [
            "https://k8s.example.com:6443",
            "https://192.0.2.1:6443",
            "https://[2001:db8::1]:6443",
            "https://lb:8443",
            "https://lb",
        ];
        assert_eq!(spelled, expected);
        for text in ["", "http://lb", "https://me@lb", "https://lb/api", "192.0.2.1/24", "a b"] {
            assert!(endpoint(text).is_err(), "{text}");
        }
    }
}
