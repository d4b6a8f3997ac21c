//! From a node's attributes to a node, and what Talos needs of its VM.

use super::image;
use super::model::NodeModel;
use crate::lifecycle::spec::{NetworkSource, NodeSpec, SeedRef};
use crate::nocloud::{Addressing, Autoconf, Interface, Static};
use crate::resources::machine::hardware::Machine;
use crate::resources::shared::{check_pair, check_talos, parse_handle};
use crate::resources::support::{Context, Input, syntax};
use crate::talos::config::{Role, check_label, check_taint_key};
use crate::talos::version::TalosVersion;

/// QEMU's models below x86-64-v2, on which Talos reboots for ever.
const TOO_OLD_CPUS: [&str; 18] = [
    "kvm64",
    "kvm32",
    "qemu64",
    "qemu32",
    "486",
    "pentium",
    "pentium2",
    "pentium3",
    "athlon",
    "phenom",
    "coreduo",
    "core2duo",
    "n270",
    "Conroe",
    "Penryn",
    "Opteron_G1",
    "Opteron_G2",
    "Opteron_G3",
];

/// The image alone takes over four, and a disk cannot shrink to fit.
const SYSTEM_GIB: u32 = 5;
/// The same with room for `/var`.
const MIN_DISK_GIB: u32 = 10;

const UNFIT: &str = "Talos cannot run on this VM";

fn small_disk() -> String {
    format!("must be at least {MIN_DISK_GIB}, or {SYSTEM_GIB} where a `VolumeConfig` puts EPHEMERAL on a data disk")
}

impl NodeModel {
    /// Reads a model whose defaults are filled in and whose choices are made.
    pub fn parse(&self, input: &mut Input<'_>, context: &Context) -> Option<NodeSpec> {
        let cluster = parse_handle(input, context, &self.cluster);
        let role = input.at("role").parse(&self.role);
        let detail = "is set beside `cluster`, whose nodes get a seed that holds their config. Describe the node \
            with `network` and `patches` instead";
        input.at("nocloud").require(!(self.nocloud.is_value() && self.cluster.is_value()), "Two seeds", detail);
        let machine =
            self.common.parse(input).filter(|machine| self.check_machine(input, machine, role, None).is_some());
        let hostname = input.at("hostname").checked(&self.hostname, check_hostname);
        let image = image::parse(input, self);
        let nameservers =
            input.at("nameservers").optional(&self.nameservers, |input, list| input.each_with(list, syntax::ip));
        let labels = input.at("labels").entries(&self.labels, check_label);
        let taints = input.at("taints").map(&self.taints, |input, key, taint| {
            input.optional(taint, |input, taint| input.checked(taint, |_| check_taint_key(key)).and(input.parse(taint)))
        });
        let patches = input.at("patches").patches(&self.patches);

        let generation = input.at("install_generation").maybe_number(&self.install_generation, 0..=1_000_000);
        let drain = input.at("drain").optional(&self.drain, Input::parse)?;
        let (mut cluster, Machine { vm, interfaces, primary }, mut image) = (cluster?, machine?, image?);
        cluster.rollout.drain = drain.unwrap_or(cluster.rollout.drain);
        image.is_factory_installer =
            context.factory().is_some_and(|factory| factory.installer(&image.build) == image.installer);
        let node = NodeSpec {
            vm,
            interfaces,
            primary,
            hostname: hostname?,
            role: role?,
            image,
            install_generation: generation?.unwrap_or_default(),
            drain,
            nameservers: nameservers?.unwrap_or_else(|| cluster.nameservers.clone()),
            labels: labels?,
            taints: taints?.into_iter().filter_map(|(key, taint)| Some((key, taint?))).collect(),
            patches: patches?,
            adopted: self.adopted(),
            cluster,
        };
        let input = &mut input.sparing(self.common.inheritance().into_keys().collect());
        let has_room = node.vm.hardware.disk.size_gib >= MIN_DISK_GIB
            || node.render().map_or(true, |(it, _)| it.config().moves_ephemeral());
        input.at("disk").at("size_gib").require(has_room, UNFIT, small_disk())?;
        check_in_cluster(input, &node).map(|()| node)
    }

    /// What a node was found with has been good enough so far.
    pub(super) fn check_machine(
        &self,
        input: &mut Input<'_>,
        Machine { vm, interfaces, primary }: &Machine,
        role: Option<Role>,
        seed: Option<&SeedRef>,
    ) -> Option<()> {
        let hardware = &vm.hardware;
        let interface = interfaces.get(*primary);
        let seeded = seed.filter(|seed| seed.has_network).map(|seed| seed.address);
        let uses_dhcp = seeded
            .map_or(interface.is_some_and(|interface| interface.ipv4 == Addressing::Dhcp), |address| address.is_none());
        let has_address =
            uses_dhcp || seeded.is_some() || interface.is_some_and(|interface| interface.statics().next().is_some());
        let least_memory = if role == Some(Role::ControlPlane) { 2048 } else { 1024 };
        let (cpu, needs_no_address) = (&hardware.settings.cpu_type, self.cluster.is_null() && self.is_seedless());
        let is_found = |path| self.common.inherited.is_value() && self.inherits(path);
        let has_one_disk = hardware.data_disks.is_empty() && hardware.attached.is_empty();
        let least_disk = if has_one_disk { MIN_DISK_GIB } else { SYSTEM_GIB };
        let verdicts = [
            input.at("cpu_type").require(
                !TOO_OLD_CPUS.contains(&cpu.as_str()) || is_found("cpu_type"),
                UNFIT,
                format!(
                    "is {cpu}, which is below x86-64-v2, so Talos would reboot for ever. Use `x86-64-v2-AES` or \
                 `host`"
                ),
            ),
            input.at("memory_mib").require(
                hardware.settings.memory_mib >= least_memory || is_found("memory_mib"),
                UNFIT,
                format!("must be at least {least_memory} for this role"),
            ),
            input.at("disk").at("size_gib").require(
                hardware.disk.size_gib >= least_disk || is_found("disk.size_gib"),
                UNFIT,
                small_disk(),
            ),
            input.at("network").require(
                has_address || needs_no_address,
                UNFIT,
                "needs a primary NIC with an `address` or `dhcp`",
            ),
            input.at("agent").require(
                hardware.settings.agent || !uses_dhcp || needs_no_address,
                UNFIT,
                "is false, but only the guest agent can tell an address from DHCP. Set it to true, or give \
             the primary NIC an `address`",
            ),
        ];
        verdicts.into_iter().collect()
    }
}

pub(super) fn check_hostname(hostname: &str) -> Result<(), &'static str> {
    syntax::dns_name(hostname)?;
    if hostname.contains(char::is_uppercase) { Err("write it in lower case, as Kubernetes will") } else { Ok(()) }
}

/// Refuses what Talos would pass over without a word.
pub(super) fn check_routes(
    input: &mut Input<'_>,
    nic: &Interface,
    (source, version): (NetworkSource, &TalosVersion),
) -> Option<()> {
    const IGNORED: &str = "Talos would not apply this";
    let in_drive = "cannot be set up by the cloud-init drive that gives this node its network. Use a patch";
    input.at("address6").require(
        source != NetworkSource::Drive || nic.autoconf != Some(Autoconf::Dhcp),
        IGNORED,
        in_drive,
    )?;
    nic.statics().filter_map(Static::distant_gateway).try_for_each(|via| {
        let mut input = input.at(if via.is_ipv4() { "gateway" } else { "gateway6" });
        input.require(
            source != NetworkSource::Drive,
            IGNORED,
            format!("is outside the subnet, and an on-link route {in_drive}"),
        )?;
        let detail = "is outside the subnet, which takes Talos 1.13. Name the router's link-local address";
        input.require(
            via.is_ipv4() || source == NetworkSource::Config || version.contract().numbers() >= (1, 13),
            IGNORED,
            detail,
        )
    })
}

fn check_in_cluster(input: &mut Input<'_>, node: &NodeSpec) -> Option<()> {
    let (settings, version) = (&node.cluster.settings, &node.image.build.version);
    check_talos(&mut input.at("talos_version"), version, settings.contract)?;
    check_pair(&mut input.at("talos_version"), version, &settings.kubernetes_version)?;
    for (index, interface) in node.interfaces.iter().enumerate() {
        input.at("network").index(index).at("guest_vlan").require(
            interface.vlan.is_none() || node.network_source() != NetworkSource::Drive,
            "The VLAN would not apply",
            "cannot be set up by the cloud-init drive that this node was found with. Use `vlan`, or a patch",
        )?;
        check_routes(&mut input.at("network").index(index), interface, (node.network_source(), version))?;
        let vip = interface.statics().filter_map(|fixed| fixed.gateway).find(|gateway| Some(*gateway) == settings.vip);
        input
            .at("network")
            .index(index)
            .at(if vip.is_some_and(|vip| vip.is_ipv6()) { "gateway6" } else { "gateway" })
            .require(
                vip.is_none(),
                "The gateway is the VIP",
                "is the cluster's `vip` too, so a control plane would take the router's address. Choose a free `vip`",
            )?;
        for address in interface.statics().map(|fixed| fixed.address.addr()) {
            let mut network = input.at("network");
            let mut nic = network.index(index);
            let mut input = nic.at(if address.is_ipv4() { "address" } else { "address6" });
            input.require(
                Some(address) != settings.vip,
                "Address is the VIP",
                format!("is {address}, the cluster's `vip`, which moves between control planes. Give the node another"),
            )?;
            let inner =
                settings.pod_subnets.iter().chain(&settings.service_subnets).find(|subnet| subnet.contains(&address));
            let detail = format!(
                "is {address}, which lies in {}, a subnet for the cluster's pods or services. Move one of them",
                inner.map(ToString::to_string).unwrap_or_default()
            );
            input.require(inner.is_none(), "Address is inside the cluster's own subnets", detail)?;
        }
    }
    Some(())
}
