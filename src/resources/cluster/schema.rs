//! The schema of `talos_proxmox_cluster`.

use tf_provider::schema::AttributeType::{AttributeSingle, Number, String};
use tf_provider::schema::Schema;

use crate::plugin::attributes::{self, as_computed, computed, defaulted, object, optional, sensitive};
use crate::plugin::on_change::{Effects, OnChange, with_effects};
use crate::resources::shared::{handle_fields, machine_secrets, settings_attributes};

/// What an edit does to the nodes.
const EFFECTS: &Effects<'static> = &[
    (OnChange::Nothing, &["rollout.*", "address_pool.*", "address_pool6.*"]),
    (
        OnChange::Varies(
            "migrates the nodes of a host that is taken out, with a reboot only where a new `host` takes one",
        ),
        &["hosts"],
    ),
    (OnChange::Live, &["kubernetes_version", "cni", "kube_proxy", "schedule_on_control_planes"]),
    (OnChange::Live, &["nameservers", "search_domains", "cert_sans", "region"]),
    (OnChange::Refused, &["name", "service_account_issuer", "pod_subnets", "service_subnets", "dns_domain"]),
    (OnChange::Varies("reboots the nodes in turn"), &["talos_version", "extensions"]),
    (
        OnChange::Varies("takes a reboot only for what Talos reads at boot, such as `machine.files`"),
        &["patches", "control_plane_patches", "worker_patches"],
    ),
    (OnChange::Varies("rewrites each node's config, with a reboot where Talos needs one"), &["config_contract"]),
    (OnChange::Varies("takes two applies, and needs no reboot"), &["endpoint", "vip"]),
    (
        OnChange::Varies(
            "upwards rotates that CA in two applies, the second with a reboot of each node for `kubernetes`",
        ),
        &["ca_generation.*"],
    ),
    (
        OnChange::Varies(
            "rotates a new `os` or `k8s` CA in; another `cluster.id` replaces every node, and is refused without `allow_destroy`",
        ),
        &["machine_secrets"],
    ),
];

#[rustfmt::skip]
pub fn resource() -> Schema {
    let mut all = settings_attributes();
    let generations = object([
        ("talos", optional(Number, "The CA of the Talos API. Default: `0`.")),
        ("kubernetes", optional(Number, "The CA of the Kubernetes API. Default: `0`.")),
    ]);
    let secrets = AttributeSingle(machine_secrets::schema(optional));
    all.extend(attributes::attributes([
        ("machine_secrets", defaulted(secrets, "The cluster's CAs, keys and tokens, as `talos_machine_secrets` gives \
            them. Default: the provider's `cluster_secrets`, else generated once and kept. Its `cluster.id` is the \
            cluster's identity.")),
        ("ca_generation", optional(generations, "How often each generated CA has been rotated. Default: that of each \
            field.")),
        ("handle", computed(AttributeSingle(as_computed(handle_fields())), "What nodes and `talos_kubernetes` take as \
            `cluster`. It may gain fields, so a module should take it as `any`.")),
        ("secrets_yaml", sensitive(computed(String, "The secrets in the form of `talosctl gen secrets`. Keep a copy \
            outside the state. Null while the provider's `cluster_secrets` holds them."))),
    ]));
    let all = with_effects(all, EFFECTS);
    attributes::schema(0, "The settings and secrets that the nodes of one Talos cluster share. It calls nothing.", all)
}
