//! The traps of a running cluster: upgrades, drains, Kubernetes versions, snapshots and moves.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use talos_lab::{Component, Event, Options, Stage, Storage, Violation};

use crate::client::{eventually, until};
use crate::site::Site;

const EVICTION_REFUSED: &str = "would violate the pod's disruption budget";

fn cluster(options: Options, control_planes: &[u32], workers: &[u32]) -> Site {
    let site = Site::start(options);
    site.generate("");
    workers.iter().for_each(|&n| site.launch_as(n, "worker", &[]));
    site.cluster(control_planes);
    let ready = || site.lab().kubernetes_nodes().iter().filter(|node| node.ready).count();
    until("the Nodes are Ready", || ready() == control_planes.len() + workers.len());
    site.talosctl(control_planes[0], "kubeconfig kubeconfig --merge=false").unwrap();
    site
}

/// Runs a command that reboots node `n`, and returns the node once it runs again.
fn across_reboot(site: &Site, n: u32, command: &str) -> talos_lab::Node {
    let before = site.node(n).unwrap().boot_id;
    site.talosctl(n, command).unwrap();
    eventually("the node is back", || {
        site.node(n).filter(|node| node.boot_id != before && node.stage == Stage::Running)
    })
}

fn upgrade(site: &Site, version: &str) -> String {
    format!("upgrade --wait=false -i {}", site.installer(version))
}

fn node_of(site: &Site, pod: &str) -> Option<String> {
    site.lab().pods().into_iter().find(|own| own.name == pod)?.node
}

fn history_of(site: &Site, node: &str) -> Vec<Event> {
    site.lab().history().into_iter().filter(|event| event.node() == node).collect()
}

/// A length-delimited protobuf field.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    prost::encode_length_delimiter(bytes.len(), &mut encoded).unwrap();
    [&encoded, bytes].concat()
}

/// A gRPC call that `talosctl` 1.12 cannot make. Returns the headers with the trailers, and the reply's messages.
fn grpc(site: &Site, n: u32, path: &str, messages: &[Vec<u8>]) -> (String, Vec<Vec<u8>>) {
    let config: Value = serde_saphyr::from_str(&site.read("talosconfig")).unwrap();
    for part in ["ca", "crt", "key"] {
        let pem = BASE64_STANDARD.decode(config["contexts"]["lab"][part].as_str().unwrap()).unwrap();
        site.write(part, &String::from_utf8(pem).unwrap().replace("ED25519 ", ""));
    }
    let directory = tempfile::tempdir().unwrap();
    let (request, reply) = (directory.path().join("request"), directory.path().join("reply"));
    let framed = messages.iter().map(|message| [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat());
    std::fs::write(&request, Vec::from_iter(framed).concat()).unwrap();
    let files = format!("--cacert ca --cert crt --key key --data-binary @{} -o {}", request.display(), reply.display());
    let url = format!("https://{}:50000/machine.{path}", site.lab().address(n));
    let headers = site.exec(&format!("curl -sS --http2 -D - -H content-type:application/grpc {files} {url}")).unwrap();

    let (bytes, mut replies) = (std::fs::read(reply).unwrap_or_default(), Vec::new());
    let mut rest = &bytes[..];
    while let Some((&[_, length @ ..], tail)) = rest.split_first_chunk::<5>() {
        let (message, tail) = tail.split_at(u32::from_be_bytes(length) as usize);
        replies.push(message.to_vec());
        rest = tail;
    }
    (headers, replies)
}

#[test]
fn a_legacy_upgrade_drains_by_itself_and_fails_only_after_its_reply() {
    let site = cluster(Options::default(), &[11], &[21, 22]);
    let lab = site.lab();
    lab.add_pod("web", "node-21");
    let past = history_of(&site, "node-21").len();
    assert_eq!(across_reboot(&site, 21, &upgrade(&site, "1.13.4")).version, "v1.13.4");
    until("the node uncordons itself", || lab.kubernetes_nodes().iter().all(|node| !node.unschedulable));
    let node = || "node-21".to_owned();
    let expected = [
        Event::Cordon { node: node() },
        Event::Eviction { node: node(), pod: "web".into() },
        Event::Upgrade { node: node(), version: "v1.13.4".into() },
        Event::Reboot { node: node() },
        Event::Uncordon { node: node() },
    ];
    assert_eq!(history_of(&site, "node-21")[past..], expected);
    assert_eq!((node_of(&site, "web").unwrap().as_str(), lab.undrained_reboots().len()), ("node-22", 0));

    assert_eq!(across_reboot(&site, 21, &upgrade(&site, "1.11.6")).version, "v1.13.4");
    site.wait_for_console(21, "host version 1.13.4 is too new to downgrade to Talos 1.11.6");
    assert_eq!(across_reboot(&site, 21, "rollback").version, "v1.12.6");

    lab.block_eviction("web");
    lab.break_upgrade("node-22");
    assert_eq!(across_reboot(&site, 22, &upgrade(&site, "1.13.4")).version, "v1.12.6");
    assert_eq!(lab.undrained_reboots(), ["node-22"]);

    lab.kill_on_upgrade("node-21");
    site.talosctl(21, &upgrade(&site, "1.13.4")).unwrap();
    site.wait_for_console(21, "Kernel panic");
    let proxied = site.exec(&format!("talosctl get svc -e {} -n {}", lab.address(11), lab.address(21)));
    assert!(proxied.unwrap_err().contains("no route to host"));
    lab.clear_faults();
    let metal = across_reboot(&site, 22, &upgrade(&site, "1.12.6").replace("nocloud-installer", "installer"));
    assert!(!metal.addresses.contains(&lab.address(22).into()));
    assert_eq!(lab.max_workers_down(), 2);
}

#[test]
fn only_the_legacy_upgrade_looks_at_etcd() {
    let site = cluster(Options::default(), &[11, 12, 13], &[]);
    let lab = site.lab();
    let (cri_system, image) = (field(1, &[8, 1, 16, 1]), site.installer("1.14.0"));
    let pull = [[cri_system.clone(), field(3, image.as_bytes())].concat()];
    let install = [[cri_system, field(2, &field(1, image.as_bytes()))].concat()];
    assert!(grpc(&site, 11, "ImageService/Pull", &pull).0.contains("grpc-status: 12"));
    lab.upgrade_by_hand("node-11", "1.13.4");
    lab.power_off("node-13");
    assert!(site.talosctl(11, &upgrade(&site, "1.14.0")).unwrap_err().contains("all members must be healthy"));

    assert!(grpc(&site, 11, "LifecycleService/Upgrade", &install).0.contains("grpc-status: 13"));
    let (_, pulled) = grpc(&site, 11, "ImageService/Pull", &pull);
    assert!(String::from_utf8_lossy(pulled.last().unwrap()).contains("@sha256:"));
    lab.fail_installer("node-11");
    for exit_code in [1, 0] {
        let (headers, replies) = grpc(&site, 11, "LifecycleService/Upgrade", &install);
        assert!(headers.contains("grpc-status: 0"), "{headers}");
        assert_eq!(replies.last(), Some(&field(1, &[16, exit_code])));
        lab.clear_faults();
    }
    assert_eq!((site.node(11).unwrap().version.as_str(), lab.report().violations), ("v1.13.4", vec![]));

    site.talosctl(11, "reboot --wait=false").unwrap();
    until("the new system runs", || site.node(11).is_some_and(|node| node.version == "v1.14.0"));
    assert!(matches!(lab.report().violations[..], [Violation::QuorumLost { voters: 3, .. }]));
}

#[test]
fn talos_1_14_leaves_boot_settings_waiting_and_rejects_an_old_kubernetes_at_boot() {
    let site = cluster(Options::default(), &[11], &[21]);
    let lab = site.lab();
    site.write("env.yaml", &site.read("worker.yaml").replace("machine:\n", "machine:\n    env: {LAB_SETTING: a}\n"));
    assert!(site.talosctl(21, "apply-config -f env.yaml -m no-reboot").unwrap_err().contains("immediate mode"));
    lab.upgrade_by_hand("node-21", "1.14.0");
    site.talosctl(21, "get machineconfig persistent").unwrap_err();
    site.talosctl(21, "apply-config -f env.yaml").unwrap();
    let node = site.node(21).unwrap();
    let has_setting = [node.active_config, node.config, node.booted_config].map(|c| c.unwrap().contains("LAB_SETTING"));
    assert_eq!((has_setting, node.stage), ([true, true, false], Stage::Running));

    site.write("old.yaml", &site.read("worker.yaml").replace("v1.34.3", "v1.31.0"));
    assert!(site.talosctl(21, "apply-config -f old.yaml").unwrap_err().contains("too old"));
    assert_eq!(lab.refused_applies(), ["node-21"]);
    lab.upgrade_by_hand("node-21", "1.13.4");
    site.talosctl(21, "apply-config -f old.yaml -m staged").unwrap();
    site.talosctl(21, &upgrade(&site, "1.14.0")).unwrap();
    site.wait_for_console(21, "failed to validate on-disk config");
}

#[test]
fn components_follow_the_config_but_manifests_wait_for_a_client() {
    let site = cluster(Options::default(), &[11], &[21]);
    let lab = site.lab();
    site.write("kubelet.yaml", "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.35.0'}}");
    site.talosctl(21, "patch mc -p @kubelet.yaml").unwrap();
    let violation = eventually("the lab objects", || lab.report().violations.pop());
    assert_eq!(violation, Violation::KubeletTooNew { node: "node-21".into(), api_server: "node-11".into() });

    lab.edit_config("node-11", |text| text.replace("v1.34.3", "v1.35.0"));
    until("the Nodes show it", || lab.kubernetes_nodes().iter().all(|node| node.kubelet_version == "v1.35.0"));
    assert_eq!(lab.kubernetes_versions("node-11")[&Component::Scheduler], "v1.35.0");
    let mirror = || site.exec("kubectl get pod -n kube-system kube-apiserver-node-11 -o yaml").unwrap_or_default();
    until("the mirror pod shows it", || mirror().contains("config-version: \"2\""));
    assert!(site.talosctl(11, "get apiserverconfig -o yaml").unwrap().contains("version: 2"));
    assert!(site.talosctl(11, "get staticpodstatus -o yaml").unwrap().contains("kube-scheduler:v1.35.0"));
    assert_eq!(lab.add_on_image("kube-proxy").unwrap(), "registry.k8s.io/kube-proxy:v1.34.3");

    let manifest: Value =
        serde_json::from_str(&site.talosctl(11, "get manifest 10-kube-proxy -o json").unwrap()).unwrap();
    site.write(
        "proxy.json",
        &serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": manifest["spec"] }).to_string(),
    );
    let apply = "kubectl apply --server-side --validate=false -f proxy.json";
    assert!(site.exec(apply).unwrap_err().contains("conflict"));
    site.exec(&format!("{apply} --force-conflicts")).unwrap();
    assert_eq!(lab.add_on_image("kube-proxy").unwrap(), "registry.k8s.io/kube-proxy:v1.35.0");
}

fn drain_honours_a_budget(site: &Site) {
    let (lab, drain) = (site.lab(), "kubectl drain node-21 --ignore-daemonsets");
    lab.block_eviction("web");
    lab.add_pod("web", "node-21");
    assert!(site.exec(&format!("{drain} --timeout=2s")).unwrap_err().contains(EVICTION_REFUSED));
    lab.clear_faults();
    site.exec(drain).unwrap();
    until("the pod has moved", || node_of(site, "web").as_deref() == Some("node-22"));
    assert_eq!(node_of(site, "kube-proxy-node-21").unwrap(), "node-21");
    let workers = site.exec("kubectl get nodes -o name --selector !node-role.kubernetes.io/control-plane");
    assert_eq!(workers.unwrap(), "node/node-21\nnode/node-22\n");
    let (node, pod) = ("node-21".to_owned(), "web".to_owned());
    assert!(history_of(site, &node).ends_with(&[Event::Cordon { node: node.clone() }, Event::Eviction { node, pod }]));

    across_reboot(site, 21, "reboot --wait=false");
    across_reboot(site, 22, "reboot --wait=false");
    assert_eq!(lab.undrained_reboots(), ["node-22"]);
    assert!(lab.kubernetes_nodes()[1].unschedulable, "Talos lifts no cordon but its own");
}

fn an_applier_takes_back_what_it_no_longer_sends(site: &Site) {
    let apply = |metadata: &str| {
        site.write("own.yaml", &format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: own, {metadata}}}"));
        site.exec("kubectl apply --server-side --validate=false -f own.yaml").unwrap();
    };
    apply("annotations: {dropped: a}, labels: {dropped: b}");
    site.exec("kubectl label configmap own foreign=c").unwrap();
    apply("namespace: default");
    let left = site.exec("kubectl get configmap own -o jsonpath={.metadata.annotations}{.metadata.labels}");
    assert_eq!(left.unwrap(), r#"{"foreign":"c"}"#);
}

#[test]
fn kubectl_drains_a_node_of_the_simulated_kubernetes() {
    let site = cluster(Options::default(), &[11], &[21, 22]);
    an_applier_takes_back_what_it_no_longer_sends(&site);
    drain_honours_a_budget(&site);
}

#[test]
fn kubectl_drains_a_node_of_a_real_kubernetes() {
    let site = cluster(Options { real_kubernetes: true, ..Options::default() }, &[11], &[21, 22]);
    site.exec("kubectl wait -n kube-system --for=create daemonset/kube-proxy").unwrap();
    site.exec("kubectl wait -n kube-system daemonset/kube-proxy --for=jsonpath={.status.desiredNumberScheduled}=3")
        .unwrap();
    site.exec("kubectl wait -n kube-system pod/coredns-0 pod/coredns-1 --for=condition=Ready").unwrap();
    an_applier_takes_back_what_it_no_longer_sends(&site);
    drain_honours_a_budget(&site);
    site.exec("kubectl wait -n kube-system pod/kube-apiserver-node-11 pod/kube-proxy-node-22 --for=condition=Ready")
        .unwrap();
    site.exec("kubectl get -n kube-system deployment/coredns service/kube-dns clusterrolebinding/flannel").unwrap();

    site.exec("kubectl uncordon node-21").unwrap();
    site.exec("kubectl run own --image=pause --labels=tier=own").unwrap();
    site.exec("kubectl create pdb own --selector=tier=own --max-unavailable=1").unwrap();
    site.exec("kubectl wait pdb/own --for=jsonpath={.status.disruptionsAllowed}=1").unwrap();
    assert_eq!(across_reboot(&site, 22, &upgrade(&site, "1.13.4")).version, "v1.13.4");
    until("the pod has moved back", || node_of(&site, "web").as_deref() == Some("node-21"));
    site.exec("kubectl drain node-21 --ignore-daemonsets --force").unwrap();
    assert_eq!(node_of(&site, "own"), None);
}

#[test]
fn a_snapshot_brings_back_its_objects_unless_its_hash_is_wrong() {
    let site = cluster(Options::default(), &[11], &[21]);
    let lab = site.lab();
    lab.put_object("before");
    let (_, chunks) = grpc(&site, 11, "MachineService/EtcdSnapshot", &[Vec::new()]);
    let payload = |mut chunk: &[u8]| prost::decode_length_delimiter(&mut chunk).map(|_| chunk.to_vec()).unwrap();
    assert_eq!(chunks.iter().map(|chunk| payload(&chunk[1..]).len()).sum::<usize>() % 512, 32);
    lab.put_object("after");
    lab.delete_vm("node-11");
    site.launch_as(12, "controlplane", &[]);
    until("etcd waits", || site.talosctl(12, "service").is_ok_and(|list| list.contains("Preparing")));

    let recover = |chunks: &[Vec<u8>]| {
        assert!(grpc(&site, 12, "MachineService/EtcdRecover", chunks).0.contains("grpc-status: 0"));
        assert!(grpc(&site, 12, "MachineService/Bootstrap", &[vec![8, 1]]).0.contains("grpc-status: 0"));
    };
    recover(&chunks[1..]);
    site.wait_for_console(12, "expected sha256");
    recover(&chunks);
    site.wait_for(12, Stage::Running);
    assert_eq!((lab.has_object("before"), lab.has_object("after")), (true, false));
    let ready = || Vec::from_iter(lab.kubernetes_nodes().into_iter().map(|node| node.ready));
    until("the worker reports to the new etcd, and the lost Node lingers", || ready() == [false, true, true]);
    assert_eq!(lab.report().violations, []);
}

#[test]
fn a_guest_runs_on_through_a_migration_and_a_disk_move() {
    let mut options = Options::default();
    options.storages.push(Storage::block("ceph").shared());
    let site = cluster(options, &[11], &[21]);
    let (lab, api, before) = (site.lab(), &site.api, site.node(21).unwrap());
    let (migrate, live) =
        ("POST /nodes/pve1/qemu/121/migrate", [("target", "pve2"), ("online", "1"), ("with-local-disks", "1")]);
    assert_eq!(api.call(migrate, &live[..1]).refusal(), (500, "can't migrate running VM without --online"));
    assert_eq!(api.task(migrate, &live), "migration aborted");
    assert_eq!(api.get("/nodes/pve1/qemu/121/migrate")["local_disks"].as_array().unwrap().len(), 2);
    lab.edit_vm("node-21", &[("ide2", "none,media=cdrom")], &[]);
    assert_eq!(api.task(migrate, &live[..2]), "migration aborted");
    api.run(migrate, &live);
    api.run("POST /nodes/pve2/qemu/121/move_disk", &[("disk", "virtio0"), ("storage", "ceph")]);

    let vm = lab.vm("node-21").unwrap();
    assert!(vm.config["virtio0"].starts_with("ceph:vm-121-disk-0,"), "{vm:?}");
    assert_eq!((vm.host.as_str(), vm.config["unused0"].as_str()), ("pve2", "local-lvm:vm-121-disk-0"));
    assert_eq!((site.node(21).unwrap(), lab.volumes().len()), (before.clone(), 3));
    assert_eq!(across_reboot(&site, 21, "reboot --wait=false -m powercycle").addresses, before.addresses);

    lab.unreachable_from_outside("node-21");
    assert!(!site.listens(21, 50_000));
    site.exec(&format!("talosctl get svc -e {} -n {}", lab.address(11), lab.address(21))).unwrap();
}
