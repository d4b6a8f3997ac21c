//! The schema of `talos_proxmox_node`.

use tf_provider::schema::AttributeType::{AttributeSingle, Bool, Number, String};
use tf_provider::schema::Schema;

use crate::lifecycle::decide::diff::NODE_RULES;
use crate::plugin::attributes::{as_computed, attributes, computed, defaulted, optional, schema, string_map, strings};
use crate::plugin::on_change::{Effects, OnChange};
use crate::resources::machine::{hardware, with_rules};
use crate::resources::shared::{handle_attribute, member, seed};

/// The arguments that have no rule.
const OTHERS: &Effects<'static> = &[
    (OnChange::Nothing, &["install", "image", "image_storage", "drain", "timeouts.*"]),
    (OnChange::Varies("does what the cluster's arguments say; another identity replaces the node"), &["cluster"]),
];

#[rustfmt::skip]
pub fn resource() -> Schema {
    let mut all = hardware::attributes();
    all.extend(attributes([
        ("agent", defaulted(Bool, "Whether it runs the QEMU guest agent, whose extension this adds. DHCP needs it. \
            Default: `true`.")),
        ("cluster", optional(handle_attribute().attr_type, "The `handle` of a `talos_proxmox_cluster`. Setting it \
            later adopts the running node. Default: none, so the node boots to maintenance mode and is configured by \
            other means.")),
        ("nocloud", seed::attribute("For a node without `cluster`, the `seed` of a `talos_nocloud_snippet`, whose \
            network then applies. Default: a seed with its `hostname`, `network` and `nameservers`.")),
        ("role", optional(String, "`controlplane` or `worker`. A node with `cluster` needs one. Default: none.")),
        ("hostname", defaulted(String, "Its name in Talos, etcd and Kubernetes. Default: `name` at creation, in lower \
            case, and kept.")),
        ("talos_version", defaulted(String, "The Talos release that it runs. A node without `cluster` needs one. \
            Default: the cluster's.")),
        ("extensions", optional(strings(), "Official system extensions, besides the cluster's. Default: none.")),
        ("kernel_args", optional(strings(), "Kernel arguments, which go into its image. Default: none.")),
        ("schematic_id", defaulted(String, "A schematic at the image factory that stands for the whole image. Default: \
            the one of its extensions and kernel arguments.")),
        ("install", defaulted(String, "How Talos first gets onto its disk: `disk_image` or `iso`. Default: \
            `disk_image` where a storage takes `import` content, except for Secure Boot before Talos 1.14; else `iso`. \
            It is kept.")),
        ("image", optional(String, "What it first boots, for platform `nocloud`: a file such as \
            `local:import/talos.qcow2`, or the URL of a `.qcow2`, `.raw` or `.iso`. Default: from the image factory.")),
        ("installer_image", defaulted(String, "The container image that installs and upgrades it. Default: from the \
            image factory.")),
        ("image_storage", defaulted(String, "The storage that keeps its image and, briefly, its seed. Default: the \
            host's only one that can.")),
        ("nameservers", optional(strings(), "Its DNS servers. Default: the cluster's.")),
        ("labels", optional(string_map(), "Labels of its Kubernetes Node. Default: none.")),
        ("taints", optional(string_map(), "Taints of its Kubernetes Node, each `[value:]Effect`. Default: none.")),
        ("patches", optional(strings(), "Talos config patches, applied after the cluster's. Default: none.")),
        ("install_generation", optional(Number, "Raise it to install Talos anew on a new boot disk, which erases \
            `/var`. The VM, its MACs, its address and its data disks stay. A sole control plane refuses. Default: `0`.")),
        ("drain", optional(String, "`wait`, `force` or `skip`. Default: the cluster's `rollout.drain`.")),
        ("machine_config", computed(String, "Its machine config, for review. A hash stands for each secret, and for \
            each value of a patch but `true` and `false`, since any patch may be sensitive.")),
        ("address", computed(String, "The address of its primary NIC.")),
        ("member", computed(AttributeSingle(as_computed(member::schema())), "What `talos_kubernetes` takes in `nodes`. \
            It may gain fields, so a module should take it as `any`.")),
    ]));
    let all = with_rules(all, NODE_RULES, OTHERS);
    schema(0, "One Talos node: a Proxmox VM that boots with its config and joins its cluster.", all)
}
