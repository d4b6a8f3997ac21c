//! `render`: arguments in each contract's form, and what attributes own.

use serde_json::{Value, json};
use talos_provider::talos::config::{Cni, Component, LinkRef, Role};

use crate::support::{INSTALLER, SECRETS, Sample, Talosctl, minor};

const ROLES: [Role; 2] = [Role::ControlPlane, Role::Worker];

/// A sample that uses every argument.
fn full(number: u64, role: Role) -> Sample {
    let Sample { mut cluster, mut node } = Sample::new(number, role);
    cluster.vip = Some("192.0.2.10".parse().unwrap());
    (cluster.cni, cluster.kube_proxy, cluster.schedule_on_control_planes) = (Cni::None, false, true);
    cluster.pod_subnets = vec!["10.1.0.0/16".parse().unwrap(), "2001:db8:1::/56".parse().unwrap()];
    cluster.service_subnets = vec!["10.2.0.0/16".parse().unwrap(), "2001:db8:2::/112".parse().unwrap()];
    cluster.dns_domain = "prod.internal".into();
    cluster.cert_sans = vec!["api.example.test".into()];
    node.advertised_subnets = vec!["192.0.2.0/24".into(), "!192.0.2.10/32".into()];
    node.nameservers = vec!["192.0.2.53".parse().unwrap()];
    node.search_domains = vec!["example.test".into()];
    node.labels = [("tier".into(), "on".into()), ("node-role.kubernetes.io/gpu".into(), String::new())].into();
    node.taints = [("gpu".into(), "a100:NoSchedule".parse().unwrap())].into();
    Sample { cluster, node }
}

/// The documents by kind, read by another YAML library. The legacy one is `v1alpha1`.
fn documents(text: &str) -> Value {
    let parsed = text.split("\n---\n").map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    parsed.map(|document| (document["kind"].as_str().unwrap_or("v1alpha1").to_owned(), document)).collect()
}

#[test]
fn talosctl_accepts_every_argument_and_writes_the_same_bytes() {
    let talosctl = Talosctl::new(&SECRETS);
    for number in 9..=12 {
        for role in ROLES {
            let text = full(number, role).text(&[]);
            for mode in ["cloud", "metal"] {
                talosctl.validate(&text, mode).unwrap();
            }
            talosctl.0.write("nothing.yaml", "machine: {}");
            let rewritten = talosctl.0.run("talosctl machineconfig patch config.yaml -p @nothing.yaml").unwrap();
            assert_eq!(rewritten.trim_end(), text.trim_end());
        }
    }
}

#[test]
fn contract_1_11_keeps_everything_in_one_document() {
    let all = documents(&full(11, Role::ControlPlane).text(&[]));
    assert_eq!(all.as_object().unwrap().len(), 1);
    let (machine, cluster) = (&all["v1alpha1"]["machine"], &all["v1alpha1"]["cluster"]);
    let selector = json!({ "hardwareAddr": "02:00:00:00:00:01", "physical": true });
    let network = json!({
        "hostname": "node-1",
        "interfaces": [{ "deviceSelector": selector, "vip": { "ip": "192.0.2.10" } }],
        "nameservers": ["192.0.2.53"],
        "searchDomains": ["example.test"],
    });
    assert_eq!(machine["network"], network);
    assert_eq!(machine["install"], json!({ "disk": "/dev/vda", "image": INSTALLER, "wipe": false }));
    assert_eq!(machine["nodeTaints"], json!({ "gpu": "a100:NoSchedule" }));
    assert_eq!(machine["nodeLabels"]["node-role.kubernetes.io/gpu"], "");
    assert_eq!(machine["kubelet"]["nodeIP"]["validSubnets"], cluster["etcd"]["advertisedSubnets"]);
    assert_eq!(cluster["controlPlane"]["endpoint"], "https://192.0.2.1:6443");
    assert_eq!(cluster["apiServer"]["certSANs"], json!(["192.0.2.1", "api.example.test"]));
    assert_eq!((&cluster["network"]["cni"]["name"], &cluster["proxy"]["disabled"]), (&json!("none"), &json!(true)));
    assert_eq!(cluster["allowSchedulingOnControlPlanes"], true);
}

#[test]
fn from_1_12_the_vip_names_its_link_without_configuring_it() {
    for number in 12..=14 {
        let mut sample = full(number, Role::ControlPlane);
        let all = documents(&sample.text(&[]));
        assert_eq!(all["Layer2VIPConfig"]["name"], "192.0.2.10");
        assert_eq!(all["Layer2VIPConfig"]["link"], all["LinkAliasConfig"]["name"]);
        assert_eq!(all["LinkAliasConfig"]["selector"]["match"], r#"mac(link.permanent_addr) == "02:00:00:00:00:01""#);
        assert_eq!(
            (&all["HostnameConfig"]["hostname"], &all["HostnameConfig"]["auto"]),
            (&json!("node-1"), &json!(null))
        );
        assert_eq!(all["ResolverConfig"]["nameservers"], json!([{ "address": "192.0.2.53" }]));
        assert!(all["LinkConfig"].is_null());

        sample.node.primary_link = LinkRef::Name("eth0.20".into());
        let all = documents(&sample.text(&[]));
        assert!(all["Layer2VIPConfig"]["link"] == "eth0.20" && all["LinkAliasConfig"].is_null());
        assert!(documents(&full(number, Role::Worker).text(&[]))["Layer2VIPConfig"].is_null());
    }
}

#[test]
fn contract_1_14_avoids_its_traps() {
    let all = documents(&full(14, Role::ControlPlane).text(&[]));
    assert!(all["KubeFlannelCNIConfig"].is_null());
    assert_eq!(all["KubeProxyConfig"]["enabled"], false);
    assert_eq!(all["KubeNodeConfig"]["taints"], json!({ "gpu": "a100:NoSchedule" }));
    assert_eq!(all["KubeAPIServerConfig"]["certExtraSANs"], all["v1alpha1"]["machine"]["certSANs"]);
    assert_eq!(all["KubeNetworkConfig"]["podSubnets"], json!(["10.1.0.0/16", "2001:db8:1::/56"]));
    assert_eq!(all["ResolverConfig"]["hostDNS"]["enabled"], true);
}

#[test]
fn a_worker_registers_with_its_taints_and_gets_only_labels_that_it_may_set() {
    let taints = json!([{ "key": "gpu", "value": "a100", "effect": "NoSchedule" }]);
    let machine = &documents(&full(13, Role::Worker).text(&[]))["v1alpha1"]["machine"];
    assert_eq!(machine["kubelet"]["extraConfig"]["registerWithTaints"], taints);
    assert_eq!((&machine["nodeLabels"], &machine["nodeTaints"]), (&json!({ "tier": "on" }), &Value::Null));
    let all = documents(&full(14, Role::Worker).text(&[]));
    assert_eq!(all["KubeletConfig"]["config"]["registerWithTaints"], taints);
    assert_eq!(
        (&all["KubeNodeConfig"]["labels"], &all["KubeNodeConfig"]["taints"]),
        (&json!({ "tier": "on" }), &Value::Null)
    );
}

#[test]
fn a_patch_that_sets_what_an_attribute_owns_names_the_attribute() {
    let install = "apiVersion: v1alpha1\nkind: UnattendedInstallConfig\n";
    for (number, patch, attribute) in [
        (11, "machine: {network: {hostname: node-1}}", "`hostname`"),
        (11, r#"[{"op": "add", "path": "/machine/network/hostname", "value": "x"}]"#, "`hostname`"),
        (12, "machine: {network: {hostname: x}}", "`hostname`"),
        (12, "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: x, auto: off}", "`hostname`"),
        (13, "{apiVersion: v1alpha1, kind: HostnameConfig, auto: stable}", "`hostname`"),
        (12, "machine: {install: {disk: /dev/sdb}}", "`disk`"),
        (12, "machine: {install: {diskSelector: {size: '> 10GB'}}}", "`disk`"),
        (12, "machine: {install: {image: x}}", "`installer_image`"),
        (14, &format!("{install}provisioning: {{diskSelector: {{match: system_disk}}}}"), "`disk`"),
        (14, &format!("{install}installer: {{image: x}}"), "`installer_image`"),
        (12, "machine: {type: controlplane}", "`role`"),
    ] {
        let error = Sample::new(number, Role::Worker).error(&["", patch]);
        assert!(error.message.contains(attribute) && error.patch == Some(1) && error.line.is_some(), "{error:?}");
    }
}

#[test]
fn the_disk_survives_patches_that_would_erase_it() {
    let sample = Sample::new(14, Role::Worker);
    let install = "apiVersion: v1alpha1\nkind: UnattendedInstallConfig\n";
    let delete = format!("{install}$patch: delete");
    for patch in [&format!("{install}reboot: true"), &delete] {
        let provisioning = json!({ "diskSelector": { "match": r#"disk.dev_path == "/dev/vda""# }, "wipe": false });
        assert_eq!(documents(&sample.text(&[patch]))["UnattendedInstallConfig"]["provisioning"], provisioning);
    }
    let all = documents(&sample.text(&[&delete, "machine: {install: {extraKernelArgs: [quiet]}}"]));
    assert!(all["UnattendedInstallConfig"].is_null());
    assert_eq!(all["v1alpha1"]["machine"]["install"]["disk"], "/dev/vda");
}

#[test]
fn a_patch_may_move_an_image_but_not_change_its_version() {
    let sample = Sample::new(12, Role::ControlPlane);
    let patch = |image| format!("machine:\n  kubelet:\n    image: {image}");
    for (given, written) in [
        ("mirror.test:5000/kubelet", "mirror.test:5000/kubelet:v1.32.4"),
        ("mirror.test/kubelet:v1.32.4-fat", "mirror.test/kubelet:v1.32.4-fat"),
        ("{$patch: delete}", "ghcr.io/siderolabs/kubelet:v1.32.4"),
    ] {
        assert!(sample.text(&[&patch(given)]).contains(&format!("image: {written}\n")));
    }
    let error = sample.error(&[&patch("mirror.test/kubelet:v1.33.0")]);
    assert!(error.to_string().starts_with("line 3: machine.kubelet.image: a patch may move"), "{error}");

    let mut rendered = sample.render(&[&patch("mirror.test/kubelet:v1.32.4-fat")]).unwrap();
    rendered.edit(|config| config.set_kubernetes_version(Component::Kubelet, &"1.31.0".parse().unwrap()));
    assert!(rendered.text().contains("mirror.test/kubelet:v1.31.0-fat\n") && rendered.text().contains("proxy:v1.32.4"));
}

#[test]
fn going_back_to_the_legacy_kubelet_keeps_its_version() {
    let patch = "{apiVersion: v1alpha1, kind: KubeletConfig, $patch: delete}\n---\n\
                 machine: {kubelet: {extraMounts: [{destination: /var/mnt}]}}";
    let all = documents(&Sample::new(14, Role::Worker).text(&[patch]));
    assert_eq!(all["v1alpha1"]["machine"]["kubelet"]["image"], "ghcr.io/siderolabs/kubelet:v1.32.4");
    let no_proxy = "{apiVersion: v1alpha1, kind: KubeProxyConfig, $patch: delete}";
    assert!(Sample::new(14, Role::ControlPlane).error(&[no_proxy]).message.contains("`kube_proxy = false`"));
}

#[test]
fn has_cni_follows_arguments_and_patches() {
    for (number, patch) in [
        (12, "cluster: {network: {cni: {name: none}}}"),
        (14, "{apiVersion: v1alpha1, kind: KubeFlannelCNIConfig, $patch: delete}"),
    ] {
        let sample = Sample::new(number, Role::ControlPlane);
        assert!(sample.render(&[]).unwrap().has_cni() && !sample.render(&[patch]).unwrap().has_cni());
        assert!(ROLES.iter().all(|&role| !full(number, role).render(&[]).unwrap().has_cni()));
    }
}

#[test]
fn versions_are_checked_first() {
    let mut sample = Sample::new(12, Role::Worker);
    sample.cluster.contract = minor(13);
    assert!(sample.error(&[]).message.contains("upgrade Talos before raising `config_contract`"));
    sample.cluster.kubernetes_version = "1.29.0".parse().unwrap();
    sample.cluster.contract = minor(12);
    assert!(sample.error(&[]).message.contains("1.30 to 1.35"));

    let future = Sample::new(20, Role::Worker).render(&[]).unwrap();
    assert!(future.warnings[0].message.contains("newer than this provider"));
    assert_eq!(future.text(), Sample::new(14, Role::Worker).text(&[]));
}
