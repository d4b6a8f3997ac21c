//! The schemas of a cluster's settings and of its handle.

use tf_provider::schema::AttributeType::{AttributeList, AttributeSingle, Bool, String};
use tf_provider::schema::{Attribute, AttributeConstraint};

use super::rollout;
use crate::plugin::attributes::{self, Attributes, defaulted, objects, optional, required, sensitive, strings};
use crate::resources::shared::placement::pool_schema;

/// The `cluster` attribute of the resources that take a handle.
pub fn handle_attribute() -> Attribute {
    required(AttributeSingle(handle_fields()), "The `handle` of a `talos_proxmox_cluster`.")
}

/// Every field is optional, so that a handle from an older release, as in another state, still fits.
pub fn handle_fields() -> Attributes {
    fn relax(fields: &mut Attributes) {
        for (name, field) in fields {
            field.constraint = AttributeConstraint::Optional;
            field.sensitive |= name.ends_with("patches");
            if let AttributeSingle(children) | AttributeList(children) = &mut field.attr_type {
                relax(children);
            }
        }
    }
    let former = objects([("endpoint", optional(String, "The URL.")), ("vip", optional(String, "The VIP, if any."))]);
    let mut fields = settings_attributes();
    fields.extend(attributes::attributes([
        ("id", optional(String, "The cluster's identity.")),
        ("secrets_yaml", sensitive(optional(String, "The cluster's secrets, unless the provider block holds them."))),
        ("earlier_cas", sensitive(optional(String, "The CAs that it has had, with their keys."))),
        ("former_endpoints", optional(former, "Where its API has been, newest first.")),
        ("contract_is_stated", optional(Bool, "Whether `config_contract` has ever been set, as adoption requires.")),
    ]));
    relax(&mut fields);
    fields
}

#[rustfmt::skip]
pub fn settings_attributes() -> Attributes {
    attributes::attributes([
        ("name", required(String, "The cluster's name.")),
        ("talos_version", required(String, "The Talos release that nodes run, such as `1.12.6` or `v1.12.6`. It \
            decides their image and their installer.")),
        ("kubernetes_version", required(String, "The Kubernetes release, such as `1.34.3`. One that this Talos does \
            not support fails at plan.")),
        ("endpoint", defaulted(String, "The Kubernetes API's URL, or a host that stands for `https://HOST:6443`. \
            Default: from `vip`.")),
        ("service_account_issuer", defaulted(String, "The URL that service account tokens name as their issuer and \
            their audience. Default: the first `endpoint`, which shows here once that has moved.")),
        ("vip", optional(String, "A free address that the control planes share, on their own network. Set this or \
            `endpoint`, or both. Default: none.")),
        ("config_contract", defaulted(String, "The Talos minor, such as `1.12`, whose form of machine config is \
            generated. Default: that of `talos_version` at creation, and kept through upgrades.")),
        ("extensions", optional(strings(), "Official system extensions for every node, such as \
            `siderolabs/iscsi-tools` or just `iscsi-tools`. Default: none.")),
        ("cni", defaulted(String, "`flannel`, or `none` to install your own. Default: `flannel`.")),
        ("kube_proxy", defaulted(Bool, "Whether kube-proxy runs. Default: `true`.")),
        ("pod_subnets", defaulted(strings(), "For pods, one subnet per address family. Default: `10.244.0.0/16`.")),
        ("service_subnets", defaulted(strings(), "For services, one subnet per address family. Default: \
            `10.96.0.0/12`.")),
        ("dns_domain", defaulted(String, "The domain of services. Default: `cluster.local`.")),
        ("nameservers", optional(strings(), "The nodes' DNS servers. Default: those from DHCP, else Talos's own \
            choice.")),
        ("search_domains", optional(strings(), "The nodes' DNS search domains. Default: none.")),
        ("cert_sans", optional(strings(), "Further names and addresses for the certificates of the Talos and \
            Kubernetes APIs. Default: none.")),
        ("schedule_on_control_planes", defaulted(Bool, "Whether workloads may run on control planes. Default: \
            `false`.")),
        ("patches", optional(strings(), "Talos config patches for every node, applied in order to the generated \
            config. Default: none.")),
        ("control_plane_patches", optional(strings(), "Patches for control planes, applied after `patches`. Default: \
            none.")),
        ("worker_patches", optional(strings(), "Patches for workers, applied after `patches`. Default: none.")),
        ("hosts", optional(strings(), "The Proxmox hosts for nodes that name no `host`. Default: all.")),
        ("address_pool", optional(pool_schema(), "IPv4 addresses for the primary NIC of each new node that sets neither \
            `address` nor `dhcp`. Default: none.")),
        ("address_pool6", optional(pool_schema(), "The same for IPv6, unless the NIC sets `address6` or `dhcp = true`. \
            Default: none.")),
        ("region", optional(String, "A name for the Proxmox cluster. With one, each Node gets it as \
            `topology.kubernetes.io/region`, and its host as `topology.kubernetes.io/zone`. Default: none.")),
        ("rollout", optional(rollout::schema(),  "Limits on taking nodes down. Default: that of each field.")),
    ])
}
