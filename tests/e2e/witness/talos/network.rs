//! From HCL to the kernel's links: Talos boots from each seed that the lab was sent.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::de::IgnoredAny;
use talos_lab::Lab;

use super::judge::{Applied, Judge, Lease, Lease6, Machine, Mode, Renumbering, Talos};
use super::node::{Node, SAVED_CONFIG, SAVED_NETWORK};
use super::wiring::{self, Address6, BRIDGE_MTU, LEASE6, Nic, Operator, PREFIX6, Port, Resolvers, Vip, Wiring};
use crate::harness::{Cli, Cluster, Project, eventually};

const NAMESERVERS: [&str; 2] = ["192.0.2.53", "2001:db8::53"];

fn some<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Option<T> {
    Some(text.parse().unwrap())
}

fn is_from_router6(address: &IpAddr) -> bool {
    IpNet::from(PREFIX6).contains(address)
}

fn fixed6(address: &str) -> Option<Address6> {
    some(address).map(Address6::Fixed)
}

/// A NIC at the lab's `n`th address.
pub fn in_lab(lab: &Lab, n: u32) -> Nic {
    let address = IpNet::new(lab.address(n).into(), lab.subnet().prefix_len()).ok();
    Nic { address, gateway: Some(lab.address(1).into()), ..Nic::default() }
}

/// A VM of the lab, with the NICs that its HCL gave it.
pub struct Guest<'a> {
    pub lab: &'a Lab,
    pub name: &'a str,
    pub nics: &'a [Nic],
}

impl Guest<'_> {
    pub fn macs(&self) -> Vec<String> {
        let config = self.lab.vm(self.name).unwrap().config;
        let mac = |index| config[&format!("net{index}")].split([',', '=']).nth(1).unwrap().to_owned();
        (0..self.nics.len()).map(mac).collect()
    }

    /// What the lab's DHCP gave it.
    fn lease(&self) -> Option<(IpNet, IpAddr)> {
        let is_fixed = |ip: &IpAddr| self.nics.iter().any(|nic| nic.address.is_some_and(|net| net.addr() == *ip));
        let leased = self.lab.node(self.name)?.addresses.into_iter().find(|ip| ip.is_ipv4() && !is_fixed(ip))?;
        Some((IpNet::new(leased, self.lab.subnet().prefix_len()).unwrap(), self.lab.address(1).into()))
    }

    /// Its first boot, from its newest seed. DHCP answers on every NIC, whether or not that should ask.
    pub fn machine(&self) -> Machine {
        let names_it = format!("\"local-hostname\": \"{}\"", self.name);
        let mut seeds = self.lab.uploads().into_iter().rev();
        let seed = seeds.find(|seed| seed.iso_file("meta-data").is_some_and(|text| text.contains(&names_it))).unwrap();
        let renumbering = Renumbering::of(self.lab);
        let (nics, seed) = (self.macs(), Some(renumbering.seed(&seed.bytes)));
        let mut machine = Machine { nics, seed, renumbering: Some(renumbering), ..Machine::default() };
        for (index, nic) in self.nics.iter().enumerate() {
            let stray = (format!("203.0.113.{}/24", index + 2).parse().unwrap(), "203.0.113.1".parse().unwrap());
            let vlan = nic.guest_vlan.map(|id| format!(".{id}")).unwrap_or_default();
            let offers = [Some(("", stray)), self.lease().filter(|_| nic.uses_dhcp()).map(|lease| (&*vlan, lease))];
            for (suffix, (address, router)) in offers.into_iter().flatten() {
                machine.leases.insert(format!("eth{index}{suffix}"), Lease { address, router, hostname: "from-dhcp" });
            }
            if nic.needs_router6() {
                let address = (nic.address6 == Some(Address6::Dhcp)).then_some(LEASE6.into());
                machine.leases6.insert(format!("eth{index}{vlan}"), Lease6 { prefix: PREFIX6.into(), address });
            }
            if self.lab.vm(self.name).unwrap().config[&format!("net{index}")].split(',').any(|it| it == "mtu=1") {
                machine.mtus.insert(format!("eth{index}"), BRIDGE_MTU);
            }
        }
        machine
    }

    /// What its HCL asks of a node without a config.
    fn unconfigured(&self) -> Wiring {
        let resolvers =
            Resolvers { dns_servers: NAMESERVERS.into_iter().flat_map(some).collect(), ..Default::default() };
        let links = wiring::links(self.nics, &self.macs(), self.lease());
        Wiring { hostname: self.name.to_owned(), links, resolvers, ..Wiring::default() }
    }

    /// What its HCL asks of a node of [`cluster`].
    pub fn wanted(&self) -> Wiring {
        let mut wanted = self.unconfigured();
        let nic = self.nics.iter().position(|nic| nic.primary == Some(true)).unwrap_or(0);
        let primary = wanted.links.get_mut(&Port { nic, vlan: self.nics[nic].guest_vlan }).unwrap();
        wanted.resolvers.search_domains = vec!["example.com".to_owned()];
        // The config cannot name the subnet of an IPv6 address that a router gives.
        wanted.kubelet = primary.addresses.iter().map(IpNet::addr).filter(|ip| !is_from_router6(ip)).collect();
        if self.name.starts_with("cp-") {
            primary.operators.insert(Operator::Vip { vip: Vip { ip: self.lab.address(10).into() } });
            wanted.etcd.clone_from(&wanted.kubelet);
        }
        wanted
    }

    /// Boots Talos, which has to make what is wanted, as the lab's node has.
    #[track_caller]
    pub fn boots<'j>(&self, judge: &'j mut Judge, machine: &Machine, wanted: &Wiring) -> Node<'j> {
        let (mut node, macs) = (Node::boot(judge, machine), self.macs());
        node.settles_on(self.name, wanted, |node| Wiring::of(node, &macs));

        let simulated = self.lab.node(self.name).unwrap();
        let addresses = wanted.links.values().flat_map(|link| &link.addresses).map(IpNet::addr);
        // The lab has no IPv6 router.
        let addresses = addresses.filter(|ip| !is_from_router6(ip));
        assert_eq!(BTreeSet::from_iter(simulated.addresses), addresses.collect(), "the lab's {}", self.name);
        assert_eq!(simulated.hostname, wanted.hostname);
        for (Port { nic, vlan }, link) in &wanted.links {
            let name = format!("eth{nic}{}", vlan.map(|id| format!(".{id}")).unwrap_or_default());
            let mtu = simulated.mtus.get(&name).copied().unwrap_or(self.nics[*nic].own_mtu().into());
            assert_eq!(mtu, u64::from(link.mtu), "the lab's {name}");
        }
        node
    }
}

pub fn cluster(talos: Talos, contract: &str, nodes: &[(&str, Vec<Nic>)]) -> Cluster {
    let cluster = Cluster::of(0, 0)
        .versions(talos.version(), "1.34.3")
        .set("config_contract", &format!("{contract:?}"))
        .set("nameservers", &format!("{NAMESERVERS:?}"))
        .set("search_domains", r#"["example.com"]"#);
    nodes.iter().fold(cluster, |cluster, (name, nics)| {
        cluster.with(name).only_on(name, "network", &serde_json::to_string(nics).unwrap())
    })
}

/// Only a primary NIC's IPv4 address is ever dialled, and that is the lab's.
pub fn shapes(lab: &Lab) -> Vec<(&'static str, Vec<Nic>)> {
    let (dhcp, primary) = (Nic::default(), Some(true));
    let storage = |address| Nic { address: some(address), mtu: Some(1450), ..dhcp };
    let ipv6 = |address, gateway, nic| Nic { address6: fixed6(address), gateway6: some(gateway), ..nic };
    vec![
        ("cp-1", vec![ipv6("2001:db8::11/64", "2001:db8::1", in_lab(lab, 11))]),
        (
            "cp-2",
            vec![storage("198.51.100.12/24"), Nic { primary, guest_vlan: Some(7), mtu: Some(1400), ..in_lab(lab, 12) }],
        ),
        ("cp-3", vec![storage("198.51.100.13/24"), Nic { primary, ..dhcp }]),
        ("w-1", vec![dhcp]),
        ("w-2", vec![in_lab(lab, 102), storage("198.51.100.102/24"), Nic { dhcp: Some(false), ..dhcp }]),
        ("w-3", vec![Nic { guest_vlan: Some(4094), ..dhcp }, ipv6("2001:db8:1::103/64", "fe80::1", dhcp)]),
    ]
}

fn seeds_make_the_network_of_the_hcl(talos: Talos, contract: &str) {
    let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
    let (lab, mut nodes) = (project.lab(), shapes(project.lab()));
    project.configure(cluster(talos, contract, &nodes)).apply().succeeds();
    let mut disks = Vec::new();
    for (name, nics) in &nodes {
        let guest = Guest { lab, name, nics };
        let mut node = guest.boots(judge, &guest.machine(), &guest.wanted());
        let state = node.until("config and network are saved", |node| Some(node.state()).filter(|all| all.len() == 2));
        assert!(Some(&state[SAVED_CONFIG]) == lab.node(name).unwrap().config.as_ref(), "the config of {name}");
        // The seed is ejected after the first boot.
        guest.boots(judge, &Machine { seed: None, state: state.clone(), ..guest.machine() }, &guest.wanted());
        disks.push(state);
    }

    // Nothing may depend on the order in which the kernel finds the NICs.
    let guest = Guest { lab, name: nodes[1].0, nics: &nodes[1].1 };
    guest.boots(judge, &Machine { nics: guest.macs().into_iter().rev().collect(), ..guest.machine() }, &guest.wanted());

    // The VIP moves onto a VLAN and an address goes; a NIC changes to DHCP and to another MTU, and another goes.
    nodes[0].1 = vec![Nic { guest_vlan: Some(9), ..in_lab(lab, 11) }];
    nodes[4].1 = vec![Nic { gateway: None, ..in_lab(lab, 102) }, Nic { mtu: Some(1500), ..Nic::default() }];
    project.configure(cluster(talos, contract, &nodes)).apply().succeeds();
    for ((name, nics), mut state) in [0, 4].map(|index| (&nodes[index], disks[index].clone())) {
        let guest = Guest { lab, name, nics };
        let old = state[SAVED_NETWORK].clone();
        state.insert(SAVED_CONFIG.to_owned(), lab.node(name).unwrap().config.unwrap());
        let mut node = guest.boots(judge, &Machine { state, ..guest.machine() }, &guest.wanted());
        let state =
            node.until("the network is saved", |node| Some(node.state()).filter(|all| all[SAVED_NETWORK] != old));
        guest.boots(judge, &Machine { seed: None, state, ..guest.machine() }, &guest.wanted());

        // By itself, the seed of an edit configures no node.
        waits_in_maintenance(&mut Node::boot(judge, &guest.machine()));
    }

    // Name servers change without a reboot, and a link stays as it is through that.
    let guest = Guest { lab, name: nodes[1].0, nics: &nodes[1].1 };
    let (mut node, mut wanted) = (guest.boots(judge, &guest.machine(), &guest.wanted()), guest.wanted());
    project.configure(cluster(talos, contract, &nodes).only_on("cp-2", "nameservers", r#"["192.0.2.54"]"#));
    project.apply().succeeds();
    assert_eq!(node.apply(&lab.node("cp-2").unwrap().config.unwrap()), Applied::Mode(Mode::NoReboot));
    wanted.resolvers.dns_servers = Vec::from_iter(some("192.0.2.54"));
    node.settles_on("after a live edit", &wanted, |node| Wiring::of(node, &guest.macs()));
}

fn waits_in_maintenance(node: &mut Node<'_>) {
    node.until("maintenance mode", |node| node.only::<IgnoredAny>("runtime", "MaintenanceServiceRequests.runtime"));
    assert!(!node.state().contains_key(SAVED_CONFIG));
}

macro_rules! on_each_contract {
    ($test:ident) => {
        mod $test {
            use crate::witness::talos::judge::Talos;
            crate::witness::talos::network::on_each_contract!(
                $test: talos_1_13 V1_13 "1.13", talos_1_13_contract_1_9 V1_13 "1.9",
                talos_1_14 V1_14 "1.14", talos_1_14_contract_1_12 V1_14 "1.12", talos_1_14_contract_1_11 V1_14 "1.11"
            );
        }
    };
    ($test:ident: $($name:ident $talos:ident $contract:literal),+) => {$(
        #[test]
        #[ignore = "make witness"]
        fn $name() {
            super::$test(Talos::$talos, $contract);
        }
    )+};
}
pub(super) use on_each_contract;

on_each_contract!(seeds_make_the_network_of_the_hcl);

/// A seed with a gateway outside the subnet is of version 2, so `auto`, `dhcp` and `mtu = 1` are here in both versions.
fn on_link_routes_ipv6_from_a_router_and_the_mtu_of_the_bridge(talos: Talos) {
    let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
    let (lab, bare, mtu) = (project.lab(), Nic::default(), Some(1));
    let (auto, dhcp6) = (Some(Address6::Auto), Some(Address6::Dhcp));
    let alone = |n| Nic { address: Some(IpAddr::from(lab.address(n)).into()), ..in_lab(lab, n) };
    let distant6 = |address, nic| Nic { address6: fixed6(address), gateway6: some("2001:db8:1::1"), ..nic };
    let nodes = [
        ("w-5", vec![Nic { guest_vlan: Some(9), mtu, address6: dhcp6, ..bare }]),
        ("w-4", vec![Nic { mtu, ..in_lab(lab, 104) }, Nic { dhcp: Some(false), address6: auto, ..bare }]),
        ("w-2", vec![distant6("2001:db8::102/128", Nic { mtu, ..alone(102) })]),
        ("w-1", vec![Nic { guest_vlan: Some(7), mtu, address6: auto, ..alone(101) }]),
        ("cp-1", vec![Nic { gateway: some("198.51.100.1"), address6: dhcp6, ..in_lab(lab, 11) }]),
        ("w-3", vec![bare, distant6("2001:db8::103/64", Nic { guest_vlan: Some(8), mtu: Some(1400), ..bare })]),
    ];
    project.configure(cluster(talos, talos.minor(), &nodes)).apply().succeeds();
    for (name, nics) in &nodes {
        let guest = Guest { lab, name, nics };
        let mut node = guest.boots(judge, &guest.machine(), &guest.wanted());
        let state = node.until("config and network are saved", |node| Some(node.state()).filter(|all| all.len() == 2));
        guest.boots(judge, &Machine { seed: None, state, ..guest.machine() }, &guest.wanted());
    }
}

macro_rules! on_each_talos {
    ($test:ident) => {
        mod $test {
            use crate::witness::talos::judge::Talos;
            crate::witness::talos::network::on_each_talos!($test: talos_1_13 V1_13, talos_1_14 V1_14);
        }
    };
    ($test:ident: $($name:ident $talos:ident),+) => {$(
        #[test]
        #[ignore = "make witness"]
        fn $name() {
            super::$test(Talos::$talos);
        }
    )+};
}
pub(super) use on_each_talos;

on_each_talos!(on_link_routes_ipv6_from_a_router_and_the_mtu_of_the_bridge);

/// Two things that no seed can prevent.
fn beside_an_on_link_route_a_vlan_goes_by_name_and_any_link_does_slaac(talos: Talos) {
    let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
    let (lab, bare) = (project.lab(), Nic { dhcp: Some(false), ..Nic::default() });
    let first = Nic { gateway: some("198.51.100.1"), ..in_lab(lab, 11) };
    let nics = vec![first, Nic { guest_vlan: Some(8), address: some("203.0.113.11/24"), ..bare }];
    project.configure(cluster(talos, talos.minor(), &[("cp-1", nics.clone())])).apply().succeeds();
    let guest = Guest { lab, name: "cp-1", nics: &nics };

    let mut machine = Machine { nics: guest.macs().into_iter().rev().collect(), ..guest.machine() };
    machine.leases6.insert("eth0".to_owned(), Lease6 { prefix: PREFIX6.into(), address: None });
    let mut made = Guest { nics: &[first, Nic { address6: Some(Address6::Auto), ..bare }], ..guest }.wanted();
    made.links.insert(Port { nic: 0, vlan: Some(8) }, guest.wanted().links[&Port { nic: 1, vlan: Some(8) }].clone());
    Node::boot(judge, &machine).settles_on("with the NICs swapped", &made, |node| Wiring::of(node, &guest.macs()));
}

on_each_talos!(beside_an_on_link_route_a_vlan_goes_by_name_and_any_link_does_slaac);

/// Whether the first boot still has the old MTU is a race between the network that Talos saved and the seed.
#[test]
#[ignore = "make witness"]
fn an_mtu_that_is_unset_is_gone_after_the_second_boot() {
    for talos in Talos::ALL {
        let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
        let lab = project.lab();
        let [set, unset] = [Some(1450), None].map(|mtu| vec![Nic { mtu, ..in_lab(lab, 11) }]);
        let [before, after] = [&set, &unset].map(|nics| Guest { lab, name: "cp-1", nics });
        project.configure(cluster(talos, talos.minor(), &[("cp-1", set.clone())])).apply().succeeds();
        let saved = |node: &mut Node<'_>| Some(node.state()).filter(|all| all.len() == 2);
        let state = before.boots(judge, &before.machine(), &before.wanted()).until("the network is saved", saved);

        project.configure(cluster(talos, talos.minor(), &[("cp-1", unset.clone())])).apply().succeeds();
        assert_eq!(lab.report().reboots["cp-1"], 2);
        let old = state[SAVED_NETWORK].clone();
        let mut node = Node::boot(judge, &Machine { state, ..after.machine() });
        let state = node.until("the new one is saved", |node| saved(node).filter(|all| all[SAVED_NETWORK] != old));

        after.boots(judge, &Machine { seed: None, state, ..after.machine() }, &after.wanted());
    }
}

/// Both routes have the same metric, and the kernel refuses the later one.
#[test]
#[ignore = "make witness"]
fn of_two_gateways_only_one_gets_a_route() {
    for talos in Talos::ALL {
        let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
        let second = Nic { address: some("198.51.100.11/24"), gateway: some("198.51.100.1"), ..Nic::default() };
        let nics = vec![in_lab(project.lab(), 11), second];
        project.configure(cluster(talos, talos.minor(), &[("cp-1", nics.clone())])).apply().succeeds();
        let guest = Guest { lab: project.lab(), name: "cp-1", nics: &nics };
        let mut node = Node::boot(judge, &Machine { leases: [].into(), ..guest.machine() });
        node.settles_on("routes asked for, and routes made", &(2, 1), |node| {
            let made = Wiring::of(node, &guest.macs()).links.values().map(|link| link.routes.len()).sum::<usize>();
            (node.resources::<IgnoredAny>("network", "RouteSpecs.net").len(), made)
        });
    }
}

#[test]
#[ignore = "make witness"]
fn a_snippet_and_a_node_without_a_cluster_wait_in_maintenance_on_their_network() {
    for talos in Talos::ALL {
        let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
        let lab = project.lab();
        let alone = [Nic { guest_vlan: Some(7), ..in_lab(lab, 21) }];
        let typed = [
            Nic {
                address6: fixed6("2001:db8::22/64"),
                gateway6: some("fe80::1"),
                mtu: Some(1400),
                gateway: None,
                ..in_lab(lab, 22)
            },
            Nic { guest_vlan: Some(8), ..Nic::default() },
        ];
        let (version, json) = (talos.version(), |nics: &[Nic]| serde_json::to_string(nics).unwrap());
        project.configure(format!(
            r#"resource "talos_proxmox_node" "alone" {{
              name          = "alone"
              host          = "pve1"
              talos_version = "{version}"
              network       = {}
              nameservers   = {NAMESERVERS:?}
            }}
            resource "talos_proxmox_image" "talos" {{
              host          = "pve1"
              talos_version = "{version}"
            }}
            resource "talos_nocloud_snippet" "typed" {{
              name        = "typed"
              host        = "pve1"
              hostname    = "typed"
              network     = {}
              nameservers = {NAMESERVERS:?}
            }}
            resource "talos_proxmox_vm" "typed" {{
              name    = "typed"
              host    = "pve1"
              image   = talos_proxmox_image.talos.file_id
              nocloud = talos_nocloud_snippet.typed.seed
              network = [{{ mtu = 1400 }}, {{}}]
            }}"#,
            json(&alone),
            json(&typed),
        ));
        project.apply().succeeds();
        eventually("the lab's Talos has booted", || lab.node("typed").is_some());
        for guest in [Guest { lab, name: "alone", nics: &alone }, Guest { lab, name: "typed", nics: &typed }] {
            let mut machine = guest.machine();
            machine.leases.values_mut().for_each(|lease| lease.hostname = "");
            waits_in_maintenance(&mut guest.boots(judge, &machine, &guest.unconfigured()));
        }

        // Only a config's hostname outranks that of a lease.
        let mut node = Node::boot(judge, &Guest { lab, name: "typed", nics: &typed }.machine());
        node.settles_on("the hostname", &"from-dhcp".to_owned(), |node| node.run("uname", &["--nodename"]).text());
    }
}
