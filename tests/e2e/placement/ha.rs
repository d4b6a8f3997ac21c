//! VMs under Proxmox's HA, and a Proxmox without quorum.

use talos_lab::{Options, Storage};

use super::{host_of, label, placed};
use crate::harness::{Cli, Cluster, Project, eventually};

fn on_shared_storage(cli: Cli) -> Project {
    let storages = vec![Storage::directory("local", &["iso", "import"]), Storage::block("ceph").shared()];
    Project::with(cli, Options { storages, ..Options::default() })
}

#[test]
fn a_control_plane_that_ha_restarts_elsewhere_is_followed() {
    let project = on_shared_storage(Cli::Terraform);
    let (lab, cluster) = (project.lab(), placed(3, 0).on("", "ha", "{ max_restart = 3 }"));
    project.configure(&cluster).plan().fails_with("lacks Sys.Console on /");
    lab.grant("Sys.Console");
    project.converge().never_says("share a host");
    assert_eq!((&*lab.ha("cp-1").unwrap()["max_restart"], &*lab.ha("cp-1").unwrap()["state"]), ("3", "started"));
    let fence = |node: &str| {
        let host = host_of(lab, node);
        lab.host_offline(&host);
        let is_back = || lab.kubernetes_nodes().iter().filter(|each| each.ready).count() == 3;
        eventually("HA has restarted it", || host_of(lab, node) != host && lab.node(node).is_some() && is_back());
        lab.host_online(&host);
        host
    };
    let empty = fence("cp-1");
    project.run(&["plan", "-detailed-exitcode"]).succeeds().says("Control planes share a host");

    lab.migrate_vm("cp-1", &empty);
    project.configure(cluster.clone().set("region", "\"home\"")).converge().never_says("share a host");
    eventually("it has its zone", || label(lab, "cp-2", "zone") == Some(host_of(lab, "cp-2")));
    fence("cp-2");
    let boots = lab.vm("cp-2").unwrap().boots;
    project.converge().says("topology.kubernetes.io/zone").says("0 added, 1 changed, 0 destroyed");
    eventually("it has its new zone", || label(lab, "cp-2", "zone") == Some(host_of(lab, "cp-2")));
    assert_eq!(lab.vm("cp-2").unwrap().boots, boots);

    lab.set_ha("cp-3", "ignored");
    project.configure(cluster.set("region", "\"home\"").only_on("cp-1", "ha", "null")).converge();
    assert_eq!((lab.ha("cp-1"), &*lab.ha("cp-3").unwrap()["state"]), (None, "started"));
}

#[test]
fn a_node_that_someone_put_under_ha_goes_through_every_edit() {
    let mut project = Project::new(Cli::Tofu);
    let (lab, mut cluster) = (project.lab(), Cluster::of(1, 1));
    project.configure(&cluster).converge();
    lab.set_ha("w-1", "started");
    project.configure(cluster.clone().on("cp-1", "ha", "{}")).plan().says("HA cannot take local disks along");
    let edits = [("talos_version", "\"1.13.4\""), ("memory_mib", "8192"), ("host", "\"pve2\""), ("started", "false")];
    for (argument, value) in edits {
        cluster = cluster.on("w-1", argument, value);
        project.configure(&cluster).apply().succeeds();
        assert_eq!(lab.vm("w-1").unwrap().running, argument != "started");
    }
    let vm = lab.vm("w-1").unwrap();
    assert_eq!((&*vm.host, &*vm.config["memory"], &*lab.ha("w-1").unwrap()["state"]), ("pve2", "8192", "stopped"));
    let cluster = cluster.on("w-1", "started", "true");
    project.configure(&cluster).converge();
    assert_eq!((&*lab.node("w-1").unwrap().version, lab.undrained_reboots()), ("v1.13.4", vec![]));

    lab.set_cpu("pve3", "amd");
    let cluster = cluster.on("w-1", "cpu_type", "\"host\"");
    project.configure(&cluster).apply().succeeds();
    project
        .configure(cluster.clone().on("w-1", "host", "\"pve3\""))
        .apply()
        .fails_with("Proxmox's HA did not migrate VM");

    project.configure(&cluster).assert_no_changes();
    project.tear_down();
}

#[test]
fn a_vm_that_ha_has_given_up_on_is_mended_and_one_that_hangs_is_destroyed() {
    let project = on_shared_storage(Cli::Tofu);
    let (lab, image) = (project.lab(), "local:import/os.qcow2");
    lab.put_file("pve1", image, &crate::guests::servers::qcow2());
    let vm =
        |more: &str| format!("resource \"talos_proxmox_vm\" \"db\" {{\nname = \"db\"\nimage = {image:?}\n{more}\n}}");
    project.configure(vm("")).converge();
    lab.set_ha("db", "started");
    lab.edit_vm("db", &[("cores", "999")], &[]);
    lab.power_off("db");
    eventually("HA gives up", || lab.ha("db").unwrap().get("status").is_some_and(|status| status == "error"));
    project.apply().fails_with("ha-manager set vm:100 --state disabled");
    lab.grant("Sys.Console");
    project.converge();
    assert!(lab.vm("db").unwrap().running && lab.vm("db").unwrap().host != "pve1");

    // An unfinished VM gets no time to shut down.
    lab.edit_notes(100, |notes| notes.replace("\"ready\"", "\"booting\""));
    project.destroy().succeeds();
    assert_eq!((lab.vms(), lab.volumes()), (vec![], vec![]));
}

#[test]
fn without_proxmoxs_quorum_nothing_is_changed() {
    let mut project = Project::new(Cli::Tofu);
    let cluster = Cluster::of(1, 1).and("resource \"talos_proxmox_vm\" \"db\" {\nname = \"db\"\nhost = \"pve1\"\n}");
    project.configure(&cluster).apply().succeeds();
    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    let (lab, before) = (project.lab(), project.lab().vms());
    ["pve2", "pve3"].into_iter().for_each(|host| lab.host_offline(host));
    let edited = cluster.on("", "cores", "4").to_string().replace("name = \"db\"", "name = \"db\"\ncores = 4");
    project.configure(edited).apply().fails_with("Proxmox has no quorum");
    project.destroy().fails_with("Proxmox has no quorum");
    assert_eq!(lab.vms(), before);
}
