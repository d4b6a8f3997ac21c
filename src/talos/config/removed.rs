//! The flags, feature gates and admission plugins that a minor of Kubernetes has removed. A component exits on each.

use super::document::LEGACY;
use super::{Component, Config};
use crate::talos::version::KubernetesVersion;
use crate::talos::yaml::Node;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Flag(Component),
    Gate,
    Plugin,
}

use Component::{ApiServer, ControllerManager, Kubelet};
use Kind::{Flag, Gate, Plugin};

/// By the first minor that lacks them. Nobody publishes a complete list; this has what `talosctl upgrade-k8s` knows of.
#[rustfmt::skip]
const REMOVED: [(u64, Kind, &str); 16] = [
    (28, Gate, "AdvancedAuditing CSIMigrationGCE CSIStorageCapacity DelegateFSGroupToCSIDriver DevicePlugins \
        DisableAcceleratorUsageMetrics EndpointSliceTerminatingCondition KubeletCredentialProviders MixedProtocolLBService \
        ServiceIPStaticSubrange ServiceInternalTrafficPolicy WindowsHostProcessContainers"),
    (30, Gate, "ExpandedDNSConfig ExperimentalHostUserNamespaceDefaulting IPTablesOwnershipCleanup KubeletPodResources \
        KubeletPodResourcesGetAllocatable MinimizeIPTablesRestore ProxyTerminatingEndpoints RemoveSelfLink"),
    (30, Plugin, "SecurityContextDeny"),
    (31, Gate, "APIPriorityAndFairness CSINodeExpandSecret ConsistentHTTPGetHandlers \
        DefaultHostNetworkHostPortsInPodTemplates ServiceNodePortStaticSubrange SkipReadOnlyValidationGCE"),
    (31, Flag(Kubelet), "iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes"),
    (31, Flag(ControllerManager), "horizontal-pod-autoscaler-downscale-delay horizontal-pod-autoscaler-upscale-delay \
        volume-host-allow-local-loopback volume-host-cidr-denylist"),
    (32, Gate, "AllowServiceLBStatusOnNonLB CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 \
        KMSv2KDF LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread NewVolumeManagerReconstruction \
        NodeOutOfServiceVolumeDetach ServerSideApply ServerSideFieldValidation StableLoadBalancerNodeSet \
        ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares"),
    (33, Gate, "AppArmor AppArmorFields CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders \
        JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy \
        PersistentVolumeLastPhaseTransitionTime VolumeCapacityPriority"),
    (33, Flag(ApiServer), "cloud-config"),
    (34, Gate, "DevicePluginCDIDevices LegacySidecarContainers PodDisruptionConditions"),
    (34, Flag(Kubelet), "cloud-config"),
    (35, Gate, "SizeMemoryBackedVolumes"),
    (35, Flag(Kubelet), "pod-infra-container-image"),
    (36, Gate, "CSIMigrationPortworx HonorPVReclaimPolicy InTreePluginPortworxUnregister \
        WatchFromStorageWithoutResourceVersion"),
    (37, Gate, "AnyVolumeDataSource DeclarativeValidationTakeover GangScheduling PreventStaticPodAPIReferences \
        WorkloadAwarePreemption"),
    (37, Flag(Kubelet), "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace \
        enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval \
        log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host \
        storage-driver-password storage-driver-secure storage-driver-table storage-driver-user"),
];

impl Config {
    /// What it uses that is gone on the way between two versions, such as "the feature gate KMSv2, gone in 1.32".
    pub fn removed_between(&self, from: &KubernetesVersion, to: &KubernetesVersion) -> Vec<String> {
        let on_the_way = REMOVED.iter().filter(|(minor, ..)| (from.numbers().1 + 1..=to.numbers().1).contains(minor));
        let found = on_the_way.flat_map(|&(minor, kind, names)| {
            let used = self.used(kind);
            names.split_whitespace().filter(move |name| used.contains(name)).map(move |name| match kind {
                Flag(component) => format!("the flag --{name} of {component}, gone in 1.{minor}"),
                Gate => format!("the feature gate {name}, gone in 1.{minor}"),
                Plugin => format!("the admission plugin {name}, gone in 1.{minor}"),
            })
        });
        found.collect()
    }

    fn used(&self, kind: Kind) -> Vec<&str> {
        fn keys(map: Option<&Node>) -> impl Iterator<Item = &str> {
            map.into_iter().flat_map(Node::entries).map(|entry| entry.key.as_str())
        }
        let words = |component, flag| {
            let values = self.flags(component).and_then(|flags| flags.get(flag));
            let values = values.into_iter().flat_map(|value| value.items().iter().chain([value]));
            values.filter_map(Node::as_str).flat_map(|text| text.split([',', '='])).map(str::trim)
        };
        match kind {
            Flag(component) => keys(self.flags(component)).collect(),
            Gate => {
                let file = self.find("KubeletConfig", "config.featureGates");
                let file = file.or(self.find(LEGACY, "machine.kubelet.extraConfig.featureGates"));
                let components = Component::of(super::Role::ControlPlane).iter();
                components.flat_map(|component| words(*component, "feature-gates")).chain(keys(file)).collect()
            }
            Plugin => words(ApiServer, "enable-admission-plugins")
                .chain(words(ApiServer, "disable-admission-plugins"))
                .collect(),
        }
    }

    fn flags(&self, component: Component) -> Option<&Node> {
        let (kind, image) = component.homes();
        self.find(kind, "extraArgs").or(self.find(LEGACY, &image.replace(".image", ".extraArgs")))
    }
}
