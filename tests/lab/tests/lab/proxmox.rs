//! Proxmox's refusals and traps.

use std::time::Duration;

use serde_json::json;
use talos_lab::{Options, PciMapping, Pve, Storage, Violation};

use crate::client::{Client, Params, until};

const CONFIG: &str = "/nodes/pve1/qemu/100/config";
const UPDATE: &str = "PUT /nodes/pve1/qemu/100/config";
const START: &str = "POST /nodes/pve1/qemu/100/status/start";

fn with_vm(options: Options, config: Params) -> Client {
    let api = Client::start(options);
    api.run("POST /nodes/pve1/qemu", &[&[("vmid", "100"), ("name", "guest")], config].concat());
    api
}

#[test]
fn errors_are_in_the_reason_phrase_and_in_the_body() {
    let missing = "Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist";
    for pve in [Pve::V8, Pve::V9] {
        let reply = Client::start(Options { pve, ..Options::default() }).call(&format!("GET {CONFIG}"), &[]);
        let body = json!({ "data": null, "message": format!("{missing}\n") });
        assert_eq!((reply.refusal(), &reply.body), ((500, missing), &body));
    }
}

#[test]
fn tickets_need_a_csrf_token_and_only_root_sets_hugepages() {
    let api = with_vm(Options::default(), &[]);
    assert_eq!(api.send(api.anonymous("GET /version")).refusal(), (401, "No ticket"));
    assert_eq!(api.call(UPDATE, &[("hugepages", "2")]).refusal(), (500, "only root can set 'hugepages' config"));

    let log_in = |password: &str| {
        api.send(api.anonymous("POST /access/ticket").form(&[("username", "root@pam"), ("password", password)]))
    };
    assert_eq!(log_in("wrong").refusal(), (401, "authentication failure"));
    let session = log_in(&api.lab.password("root@pam")).data();
    let cookie = format!("PVEAuthCookie={}", session["ticket"].as_str().unwrap());
    let update = || api.anonymous(UPDATE).header("cookie", &cookie).form(&[("hugepages", "2")]);
    assert_eq!(api.send(update()).refusal(), (401, "Permission denied - invalid csrf token"));
    api.send(update().header("CSRFPreventionToken", session["CSRFPreventionToken"].as_str().unwrap())).data();

    assert_eq!(api.task(START, &[]), "numa needs to be enabled to use hugepages");
    assert!(
        api.lab.requests().iter().filter_map(|request| request.parameters.get("password")).all(|p| p == "**********")
    );
}

#[test]
fn privileges_are_checked_before_existence_and_hide_listings() {
    let api = with_vm(Options::default(), &[]);
    assert_eq!(api.call(UPDATE, &[("startup", "order=1")]).refusal(), (403, "Permission check failed (/, Sys.Modify)"));
    api.lab.revoke("SDN.Use");
    let reply = api.call(UPDATE, &[("net0", "virtio,bridge=vmbr0,tag=7")]);
    assert_eq!(reply.reason, "Permission check failed (/sdn/zones/localnetwork/vmbr0/7, SDN.Use)");
    api.lab.revoke("VM.Audit");
    assert_eq!(api.call("GET /nodes/pve1/qemu/999/config", &[]).reason, "Permission check failed (/vms/999, VM.Audit)");
    assert_eq!(api.get("/cluster/resources?type=vm"), json!([]));
    assert_eq!(api.call("GET /cluster/nextid", &[("vmid", "100")]).body["errors"]["vmid"], "VM 100 already exists");
}

#[test]
fn bad_parameters_are_refused_by_name() {
    let api = with_vm(Options::default(), &[]);
    for (key, value, why) in [
        ("colour", "red", "property is not defined in schema"),
        ("net32", "virtio", "property is not defined in schema"),
        ("onboot", "true", "type check ('boolean') failed - got 'true'"),
        ("name", "a_b", "valid DNS name"),
        ("virtio0", "local-lvm:8,ssd=1", "ssd: property is not defined"),
        ("scsi0", "local-lvm:8,cache=none,cache=none", "duplicate key"),
        ("scsi0", "local-lvm:8,import-from=local:import/a.raw", "requires special syntax"),
        ("scsi0", "local-lvm:0,import-from=local:iso/a.img", "has wrong type 'iso'"),
        ("ide2", "local:iso/a.iso", "explicit 'media=cdrom' is required"),
        ("delete", "colour", "unknown option 'colour'"),
        ("skiplock", "1", "Only root may use this option."),
    ] {
        let reply = api.call(UPDATE, &[(key, value)]);
        assert!(reply.status == 400 && reply.body["errors"][key].as_str().unwrap().contains(why), "{key}: {reply:?}");
    }
    let errors = &api.call(UPDATE, &[("scsi0", "local:8")]).body["errors"];
    assert_eq!(errors["storage"], "storage 'local' does not support vm images");
    let reply = api.send(api.request("DELETE /nodes/pve1/qemu/100").body("purge=1"));
    assert_eq!(reply.refusal(), (501, "Unexpected content for method 'DELETE'"));
    assert_eq!(api.call("GET /nonsense", &[]).refusal(), (501, "Method 'GET /nonsense' not implemented"));
}

#[test]
fn values_read_back_rewritten() {
    let sent = [
        ("scsi0", "local-lvm:32,ssd=on,discard=on"),
        ("net0", "virtio,tag=5,bridge=vmbr0"),
        ("tags", "Web,db;web"),
        ("description", "notes\n\n"),
        ("cores", "2"),
        ("memory", "4096"),
    ];
    let api = with_vm(Options::default(), &sent);
    let config = api.get(CONFIG);
    assert_eq!(config["scsi0"], "local-lvm:vm-100-disk-0,discard=on,size=32G,ssd=1");
    assert_eq!([&config["tags"], &config["description"], &config["boot"]], ["db;web", "notes", "order=scsi0;net0"]);
    assert_eq!((&config["cores"], &config["memory"]), (&json!(2), &json!("4096")));

    api.call(UPDATE, &[("net0", "virtio,tag=5,bridge=vmbr0")]).data();
    assert_ne!(api.get(CONFIG)["net0"], config["net0"], "a NIC sent without its MAC gets a new one");
    let stale = api.call(UPDATE, &[("cores", "4"), ("digest", config["digest"].as_str().unwrap())]);
    assert_eq!(stale.reason, "checksum mismatch (file change by other user?)");
}

#[test]
fn a_new_vm_is_locked_and_nameless_in_the_listing() {
    let api = Client::start(Options {
        task: Duration::from_secs(600),
        status_lag: Duration::from_secs(600),
        ..Options::default()
    });
    let upid = api.call("POST /nodes/pve2/qemu", &[("vmid", "100"), ("name", "guest")]).data();
    let listed = &api.get("/cluster/resources?type=vm")[0];
    assert_eq!(
        [&listed["lock"], &listed["status"], &listed["name"]],
        [&json!("create"), &json!("unknown"), &json!(null)]
    );
    assert_eq!(api.call("PUT /nodes/pve2/qemu/100/config", &[("cores", "2")]).reason, "VM is locked (create)");
    let second = api.call("POST /nodes/pve1/qemu", &[("vmid", "100")]);
    assert_eq!(second.reason, "unable to create VM 100 - VM 100 already exists on node 'pve2'");
    assert_eq!(api.get("/nodes/pve2/tasks?vmid=100&source=active")[0]["upid"], upid);
    let elsewhere = api.call(&format!("GET /nodes/pve1/tasks/{}/status", upid.as_str().unwrap()), &[]);
    assert_eq!(elsewhere.body["errors"]["upid"], "no such task");
}

#[test]
fn a_failed_create_leaves_nothing() {
    let api = Client::start(Options::default());
    let config = [("vmid", "100"), ("efidisk0", "local-lvm:1"), ("ide2", "local:iso/gone.iso,media=cdrom")];
    assert_eq!(
        api.task("POST /nodes/pve1/qemu", &config),
        "unable to create VM 100 - volume 'local:iso/gone.iso' does not exist"
    );
    assert_eq!((api.lab.vms(), api.lab.volumes()), (vec![], vec![]));
}

#[test]
fn changes_stay_pending_until_qemu_restarts() {
    let api = with_vm(
        Options::default(),
        &[("cores", "2"), ("scsi0", "local-lvm:8"), ("ide2", "none,media=cdrom"), ("boot", "order=scsi0")],
    );
    api.lab.put_file("pve1", "local:iso/a.iso", b"a");
    api.run(START, &[]);
    api.call(UPDATE, &[("cores", "4"), ("ide2", "local:iso/a.iso,media=cdrom")]).data();
    assert_eq!([&api.get(CONFIG)["cores"], &api.get(&format!("{CONFIG}?current=1"))["cores"]], [4, 2]);

    api.run("POST /nodes/pve1/qemu/100/status/reset", &[]);
    let vm = api.lab.vm("guest").unwrap();
    assert_eq!(vm.config["ide2"], "local:iso/a.iso,media=cdrom,size=512");
    assert_eq!(json!(vm.pending), json!({ "boot": "order=scsi0;ide2", "cores": "4" }));
    assert!(
        api.get("/nodes/pve1/qemu/100/pending")
            .as_array()
            .unwrap()
            .contains(&json!({ "key": "cores", "value": 2, "pending": 4 }))
    );

    api.run("POST /nodes/pve1/qemu/100/status/stop", &[]);
    api.run("DELETE /nodes/pve1/storage/local/content/iso/a.iso", &[]);
    assert_eq!(api.task(START, &[]), "volume 'local:iso/a.iso' does not exist");
    assert_eq!(api.lab.vm("guest").unwrap().config["cores"], "4");
}

#[test]
fn disks_are_detached_before_they_are_destroyed_and_never_shrink() {
    let api = with_vm(Options::default(), &[("scsi0", "local-lvm:8"), ("scsi1", "local-lvm:8")]);
    let resize = |size| api.task("PUT /nodes/pve1/qemu/100/resize", &[("disk", "scsi0"), ("size", size)]);
    assert_eq!([resize("+2G"), resize("20")], ["OK", "shrinking disks is not supported"]);
    api.run("POST /nodes/pve1/qemu/100/config", &[("scsi1", "local-lvm:4")]);
    let config = api.get(CONFIG);
    assert_eq!([&config["scsi0"], &config["unused0"]], ["local-lvm:vm-100-disk-0,size=10G", "local-lvm:vm-100-disk-1"]);

    api.call(UPDATE, &[("delete", "scsi1")]).data();
    assert_eq!(api.lab.volumes().len(), 3);
    api.call(UPDATE, &[("delete", "unused0,scsi0"), ("force", "1")]).data();
    assert_eq!(Vec::from_iter(api.lab.volumes().into_iter().map(|disk| disk.volid)), ["local-lvm:vm-100-disk-2"]);
}

#[test]
fn a_guest_that_ignores_shutdown_holds_the_lock_until_overruled() {
    let api = with_vm(Options::default(), &[]);
    api.run(START, &[]);
    assert_eq!(api.task(START, &[]), "VM 100 already running");
    assert_eq!(api.call("DELETE /nodes/pve1/qemu/100", &[]).reason, "VM 100 is running - destroy failed");
    let shutdown = "POST /nodes/pve1/qemu/100/status/shutdown";
    assert_eq!(api.task(shutdown, &[("timeout", "0")]), "VM quit/powerdown failed - got timeout");
    let patient = api.call(shutdown, &[]);
    api.run("POST /nodes/pve1/qemu/100/status/stop", &[("overrule-shutdown", "1")]);
    assert_eq!((api.finish(patient).as_str(), api.lab.vms()[0].running), ("received interrupt", false));
}

#[test]
fn uploads_are_strict_about_order_names_and_checksums() {
    let api = Client::start(Options { storages: vec![Storage::stock_local()], ..Options::default() });
    let (iso, md5) = (("content", "iso"), ("checksum-algorithm", "md5"));
    let checksum = ("checksum", "900150983CD24FB0D6963F7D28E17F72");
    assert_eq!(api.upload("pve1", &[iso, checksum, md5], "a.iso", b"abc").status, 400);
    assert_eq!(api.upload("pve1", &[iso], "a.txt", b"abc").body["errors"]["filename"], "wrong file extension");
    assert_eq!(api.upload("pve1", &[("content", "snippets")], "a.yaml", b"abc").status, 400);
    assert_eq!(
        api.upload("pve1", &[("content", "import")], "a.raw", b"abc").reason,
        "storage 'local' does not support 'import' content"
    );
    assert!(api.finish(api.upload("pve1", &[iso, md5, checksum], "a.iso", b"abd")).starts_with("checksum mismatch"));

    let reply = api.upload("pve2", &[iso, md5, checksum], "dir/a b.iso", b"abc");
    assert!(reply.body["data"].as_str().unwrap().starts_with("UPID:pve1:"), "the task runs where the client connected");
    assert_eq!(api.finish(reply), "OK");
    assert_eq!(api.get("/nodes/pve2/storage/local/content")[0]["volid"], "local:iso/a_b.iso");
    assert_eq!(api.get("/nodes/pve1/storage/local/content"), json!([]));
}

#[test]
fn downloads_neither_overwrite_nor_decompress_imports() {
    let api = Client::start(Options::default());
    let id = api.post_schematic("{}").body["id"].clone();
    let image = format!("{}/image/{}/v1.12.6/nocloud-amd64", api.lab.factory_url(), id.as_str().unwrap());
    let download = |url: &str, name, more: Params| {
        let params = [&[("url", url), ("content", "import"), ("filename", name)], more].concat();
        api.task("POST /nodes/pve1/storage/local/download-url", &params)
    };
    assert_eq!(download(&format!("{image}.qcow2"), "a.qcow2", &[]), "OK");
    assert!(download(&format!("{image}.qcow2"), "a.qcow2", &[]).starts_with("refusing to override existing file"));
    assert_eq!(
        download(&format!("{image}.raw.gz"), "b.raw", &[("compression", "gz")]),
        "decompression not supported for import"
    );
    assert_eq!(download(&format!("{image}.vhd"), "c.raw", &[]), "download failed: exit code 8");
    assert_eq!(json!(api.lab.downloads()), json!({ "pve1/local": 1 }));
}

#[test]
fn only_root_imports_an_iso_volume_and_only_by_its_path() {
    let api = with_vm(Options::default(), &[("scsi0", "local-lvm:8")]);
    api.lab.put_file("pve1", "local:iso/a.img", b"abc");
    let path_of = |volume: &str| api.get(&format!("/nodes/pve1/storage/{volume}"))["path"].clone();
    assert_eq!(path_of("local/content/iso/a.img"), "/var/lib/vz/template/iso/a.img");
    assert_eq!(path_of("local-lvm/content/vm-100-disk-0"), "/dev/pve/vm-100-disk-0");

    let by_path = "local-lvm:0,import-from=/var/lib/vz/template/iso/a.img";
    assert!(
        api.call(UPDATE, &[("scsi1", by_path)]).reason.starts_with("Only root can pass arbitrary filesystem paths")
    );

    let login = [("username", "root@pam"), ("password", &api.lab.password("root@pam"))];
    let session = api.send(api.anonymous("POST /access/ticket").form(&login)).data();
    let by_root = |drive: &str| {
        let update = api.anonymous(UPDATE).form(&[("scsi1", drive)]);
        let update = update.header("cookie", format!("PVEAuthCookie={}", session["ticket"].as_str().unwrap()));
        api.send(update.header("CSRFPreventionToken", session["CSRFPreventionToken"].as_str().unwrap()))
    };
    let refusal = by_root("local-lvm:0,import-from=local:iso/a.img").body["errors"]["scsi1"].clone();
    assert_eq!(refusal, "local:iso/a.img has wrong type 'iso' - needs to be 'images' or 'import'");
    let elsewhere = by_root("local-lvm:0,import-from=/var/lib/vz/iso/a.img");
    assert_eq!(elsewhere.refusal(), (500, "can't find file '/var/lib/vz/iso/a.img'"));
    by_root(by_path).data();
    assert_eq!(api.get(CONFIG)["scsi1"], "local-lvm:vm-100-disk-1,size=4M");
}

#[test]
fn pci_devices_need_a_mapping_on_the_host() {
    let options = Options { pci_mappings: vec![PciMapping::new("gpu", &["pve2"])], ..Options::default() };
    let api = with_vm(options, &[("hostpci0", "mapping=gpu,pcie=1")]);
    assert_eq!(
        api.call(UPDATE, &[("hostpci1", "0000:01:00.0")]).reason,
        "only root can set 'hostpci1' config for non-mapped devices"
    );
    assert_eq!(api.task(START, &[]), "PCI device mapping not found for 'gpu'");
    api.lab.migrate_vm("guest", "pve2");
    assert_eq!(api.task("POST /nodes/pve2/qemu/100/status/start", &[]), "q35 machine model is not enabled");
}

#[test]
fn a_vm_is_in_one_pool() {
    let api = with_vm(Options { pools: vec!["a".into(), "b".into()], ..Options::default() }, &[("pool", "a")]);
    let unknown = api.call("POST /nodes/pve1/qemu", &[("vmid", "101"), ("pool", "c")]);
    assert_eq!(unknown.refusal(), (403, "Permission check failed (pool 'c' does not exist)"));
    assert_eq!(api.call("PUT /pools", &[("poolid", "b"), ("vms", "100")]).status, 500);
    api.call("PUT /pools", &[("poolid", "b"), ("vms", "100"), ("allow-move", "1")]).data();
    assert_eq!(api.get("/pools?poolid=b")[0]["members"][0]["vmid"], 100);
}

#[test]
fn firewall_rules_go_on_top_and_start_disabled() {
    let api = with_vm(Options::default(), &[]);
    let path = "/nodes/pve1/qemu/100/firewall";
    let add = |more: Params| {
        api.call(&format!("POST {path}/rules"), &[&[("type", "in"), ("action", "ACCEPT")], more].concat())
    };
    assert_eq!(add(&[("dport", "22")]).body["errors"]["proto"], "missing property - 'dport' requires this property");
    assert_eq!(add(&[("source", "+admins")]).body["errors"]["source"], "no such ipset 'admins'");
    api.call(&format!("POST {path}/ipset"), &[("name", "admins")]).data();
    api.call(&format!("POST {path}/ipset/admins"), &[("cidr", "127.1.2.3/24")]).data();
    add(&[("source", "+admins"), ("enable", "1")]).data();
    add(&[("comment", "second"), ("pos", "1")]).data();
    let top = &api.get(&format!("{path}/rules"))[0];
    assert_eq!((&top["comment"], &top["enable"]), (&json!("second"), &json!(0)));
    assert_eq!(api.get(&format!("{path}/ipset/admins"))[0]["cidr"], "127.1.2.0/24");
}

#[test]
fn an_offline_host_refuses_connections_and_is_595_elsewhere() {
    let api = Client::start(Options::default());
    let direct = || api.try_send(api.http.get(format!("{}/api2/json/version", api.lab.endpoints()[1])));
    api.lab.host_offline("pve2");
    assert!(direct().unwrap_err().is_connect());
    let relayed = api.call("GET /nodes/pve2/qemu", &[]);
    assert_eq!((relayed.status, relayed.bytes.len()), (595, 0));
    api.lab.host_online("pve2");
    until("the host answers", || direct().is_ok_and(|reply| reply.status == 401));
}

#[test]
fn deleting_what_a_test_planted_is_a_violation() {
    let api = with_vm(Options::default(), &[("scsi0", "local-lvm:8")]);
    api.lab.attach_foreign_disk("guest", "scsi1", "local-lvm:vm-9999-pvc-x");
    api.lab.plant_vm(200, "pve1", &[("name", "theirs")]);
    api.run("DELETE /nodes/pve1/qemu/100", &[("destroy-unreferenced-disks", "1")]);
    assert_eq!((api.lab.volumes().len(), api.lab.report().violations), (1, vec![]));

    api.run("DELETE /nodes/pve1/storage/local-lvm/content/local-lvm:vm-9999-pvc-x", &[]);
    api.run("DELETE /nodes/pve1/qemu/200", &[]);
    let disk = Violation::ForeignDiskDeleted { volume: "local-lvm:vm-9999-pvc-x".into() };
    assert_eq!(api.lab.report().violations, [disk, Violation::ForeignVmDeleted { id: 200 }]);
}
