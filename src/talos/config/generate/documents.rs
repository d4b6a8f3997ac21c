//! Contract 1.14, which gives nearly everything a document of its own. A null leaves its key unset.

use serde_json::{Value as Json, json};

use super::{
    Cni, Component, EXCLUDE_FROM_LOAD_BALANCERS, Generator, KUBE_PRISM_PORT, audit_policy, disk_selector, document,
    host_dns, pod_security,
};
use crate::talos::secrets::CertificateAndKey;
use crate::talos::wrapped;

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

impl Generator<'_> {
    pub(super) fn documents(&self) -> Vec<Json> {
        let mut documents = self.machine_documents();
        documents.extend(self.mirror_and_hostname_documents());
        documents.extend(self.kubernetes_documents());
        if self.is_control_plane() {
            documents.extend(self.control_plane_documents());
        }
        documents
    }

    fn machine_documents(&self) -> Vec<Json> {
        let secrets = self.secrets.parts();
        let legacy = json!({
            "version": "v1alpha1",
            "debug": false,
            "persist": true,
            "machine": {
                "type": self.role,
                "token": secrets.trustd_token,
                "ca": self.authority(&secrets.os),
                "certSANs": self.cert_sans,
                "features": { "diskQuotaSupport": true },
            },
            "cluster": {
                "token": secrets.bootstrap_token,
                "etcd": self.is_control_plane().then(|| json!({ "ca": self.authority(&secrets.etcd) })),
            },
        });
        let identity = json!({ "clusterID": secrets.cluster_id, "clusterSecret": secrets.cluster_secret });
        let mut documents = vec![
            legacy,
            document(
                "DiscoveryServiceConfig",
                json!({ "name": "default", "endpoint": "https://discovery.talos.dev/" }),
            ),
            document("DiscoveryIdentityConfig", identity),
        ];
        if !self.install_disk.is_empty() {
            let provisioning = json!({ "diskSelector": { "match": disk_selector(self.install_disk) }, "wipe": false });
            let install = json!({ "installer": { "image": self.install_image }, "provisioning": provisioning });
            documents.push(document("UnattendedInstallConfig", install));
        }
        documents.push(document("ResolverConfig", json!({ "hostDNS": host_dns() })));
        if !self.sysctls.is_empty() {
            documents.push(document("SysctlConfig", json!({ "params": self.sysctls })));
        }
        documents.extend([
            document("VolumeConfig", json!({ "name": "EPHEMERAL", "mount": { "secure": true } })),
            document("FilesystemTrimConfig", json!({ "interval": "168h" })),
            document("SecurityProfileConfig", json!({ "workloadIsolation": true })),
        ]);
        documents
    }

    fn kubernetes_documents(&self) -> [Json; 6] {
        let authority = &self.secrets.parts().k8s;
        let (node, authority) = if self.is_control_plane() {
            let labels = json!({ CONTROL_PLANE_ROLE: "", EXCLUDE_FROM_LOAD_BALANCERS: "" });
            let taints = (!self.schedule_on_control_planes).then(|| json!({ CONTROL_PLANE_ROLE: "NoSchedule" }));
            (json!({ "labels": labels, "taints": taints }), issuing_ca(authority))
        } else {
            (json!({}), json!({ "acceptedCAs": [wrapped::text(&authority.cert)] }))
        };
        let kubelet = json!({ "image": self.image(Component::Kubelet), "defaultRuntimeSeccompProfileEnabled": true });
        let network = json!({
            "dnsDomain": self.dns_domain,
            "podSubnets": self.pod_subnets,
            "serviceSubnets": self.service_subnets,
        });
        [
            document("KubeClusterConfig", json!({ "clusterName": self.cluster_name, "endpoint": self.endpoint })),
            document("KubeNodeConfig", node),
            document("KubeletConfig", kubelet),
            document("KubeNetworkConfig", network),
            document("KubeAPIServerCAConfig", authority),
            document("KubePrismConfig", json!({ "port": KUBE_PRISM_PORT })),
        ]
    }

    fn control_plane_documents(&self) -> Vec<Json> {
        let secrets = self.secrets.parts();
        let health_checks = ["/livez", "/readyz", "/healthz"].map(|path| json!({ "path": path }));
        let authentication = json!({ "anonymous": { "enabled": true, "conditions": health_checks }, "jwt": [] });
        let encryption =
            json!({ "resources": [{ "resources": ["secrets"], "providers": self.encryption_providers() }] });
        let issuer =
            json!({ "privateKey": wrapped::text(&secrets.k8s_serviceaccount_key), "issuerURL": self.endpoint });
        let api_server = json!({
            "image": self.image(Component::ApiServer),
            "apiPort": self.api_server_port,
            "certExtraSANs": self.cert_sans,
        });
        let mut documents = vec![
            document("KubeAggregatorCAConfig", issuing_ca(&secrets.k8s_aggregator)),
            document("KubeAdmissionControlConfig", pod_security()),
            document("KubeAuditPolicyConfig", json!({ "configuration": audit_policy() })),
            document("KubeAuthenticationConfig", json!({ "configuration": authentication })),
            document("KubeAuthorizerConfig", json!({ "name": "node", "type": "Node" })),
            document("KubeAuthorizerConfig", json!({ "name": "rbac", "type": "RBAC" })),
            document("KubeEtcdEncryptionConfig", json!({ "config": encryption })),
            document("KubeServiceAccountConfig", json!({ "issuer": issuer })),
            document("KubeAPIServerConfig", api_server),
            document("KubeControllerManagerConfig", json!({ "image": self.image(Component::ControllerManager) })),
            document("KubeSchedulerConfig", json!({ "image": self.image(Component::Scheduler) })),
            document("KubeProxyConfig", json!({ "image": self.image(Component::Proxy) })),
        ];
        if self.cni == Cni::Flannel && self.cni_urls.is_empty() {
            documents.push(document("KubeFlannelCNIConfig", json!({ "backendType": "vxlan", "backendPort": 4789 })));
        }
        documents.push(document("KubeCoreDNSConfig", json!({ "enabled": true })));
        documents.extend(self.cni_urls.iter().enumerate().map(|(index, url)| {
            let name = if index == 0 { "custom-cni".to_owned() } else { format!("custom-cni-{index}") };
            document("KubeExternalManifestConfig", json!({ "name": name, "url": url }))
        }));
        documents
    }

    /// Each Secret in etcd names the provider and key that encrypted it, so both must stay what older contracts
    /// called them. Talos files an aescbc key under `secretbox`, where it decrypts nothing.
    fn encryption_providers(&self) -> Vec<Json> {
        let secrets = self.secrets.parts();
        let old_provider = if self.keep_aescbc { "aescbc" } else { "secretbox" };
        [
            ("secretbox", "key2", &secrets.secretbox_encryption_secret),
            (old_provider, "key1", &secrets.aescbc_encryption_secret),
        ]
        .into_iter()
        .filter(|(_, _, secret)| secret.is_some())
        .map(|(provider, name, secret)| json!({ provider: { "keys": [{ "name": name, "secret": secret }] } }))
        .collect()
    }
}

fn issuing_ca(pair: &CertificateAndKey) -> Json {
    json!({ "issuingCA": { "cert": wrapped::text(&pair.cert), "key": wrapped::text(&pair.key) } })
}
