//! Which host a guest gets, and when it leaves that.

use talos_lab::{Duty, Options, Storage};

use super::{counts, host_of, placed, spread};
use crate::guests::configure;
use crate::harness::{Cli, Project};

#[test]
fn a_host_that_leaves_hosts_is_emptied_and_none_that_joins_is_filled() {
    let mut project = Project::with(Cli::Tofu, Options { hosts: 4, ..Options::default() });
    let among = |hosts: &str| placed(3, 3).set("hosts", hosts);
    project.configure(among(r#"["pve1", "pve2", "pve3"]"#)).converge();
    let (lab, shifts) = (project.lab(), project.lab().shifts().len());
    assert_eq!((counts(lab, "cp"), counts(lab, "w")), (vec![1, 1, 1], vec![1, 1, 1]));

    project.configure(among(r#"["pve1", "pve2", "pv3"]"#)).plan().fails_with("`hosts` names pv3");
    project.configure(among(r#"["pve1", "pve3", "pve4"]"#)).converge().says("#2: migrate away from pve2\"");
    assert_eq!(spread(lab, ""), ["pve1", "pve3", "pve4"].map(|host| (host.to_owned(), 2)).into());
    let lapses = lab
        .shifts()
        .into_iter()
        .skip(shifts)
        .filter(|shift| !shift.is_served && matches!(shift.duty, Duty::ApiServer(_)));
    assert_eq!((lapses.count(), lab.report().max_control_planes_down, counts(lab, "cp")), (0, 0, vec![1, 1, 1]));

    let (before, away) = (lab.vms(), host_of(lab, "w-1"));
    project.configure(among("null")).converge().never_says("migrate");
    assert_eq!(lab.vms(), before);
    lab.migrate_vm("w-1", "pve2");
    project.assert_no_changes();

    // A host that is gone for good has its nodes rebuilt, on their addresses or others.
    lab.host_offline("pve2");
    project.set_env("TALOS_LOST_HOSTS", "pve2");
    project.converge();
    let rebuilt = project.lab().vms().into_iter().find(|vm| vm.name == "w-1" && vm.running).unwrap();
    assert_eq!(rebuilt.host, away);
}

#[test]
fn a_vm_goes_where_its_storage_is_and_the_most_memory_is_free() {
    let mut options = Options { hosts: 4, ..Options::default() };
    options.storages.push(Storage::block("fast").on(&["pve1", "pve2", "pve3"]));
    let project = Project::with(Cli::Terraform, options);
    let lab = project.lab();
    [("pve1", 64), ("pve2", 96), ("pve3", 80)].into_iter().for_each(|(host, gib)| lab.set_memory(host, gib));
    lab.plant_container(800, "pve2", &[("memory", "40960")]);
    lab.plant_vm(801, "pve3", &[("memory", "4096")]);
    lab.plant_vm(802, "pve3", &[("memory", "65536"), ("template", "1")]);
    let vms = |count: u8, more: &str| {
        let body =
            format!("count = {count}\nname = \"db-${{count.index}}\"\nmemory_mib = 16384\nstarted = false\n{more}");
        configure(&project, &format!("resource \"talos_proxmox_vm\" \"db\" {{\n{body}\n}}"))
    };
    vms(1, "hosts = [\"pve1\"]").plan().fails_with("No host fits (`host`)").says("pve1 has more than one storage");
    vms(1, "disk = { storage = \"fast\" }\nhosts = [\"pve4\"]").apply().fails_with("pve4 has no enabled storage fast");
    vms(1, "pci = [{ id = \"0000:01:00\" }]").plan().fails_with("Which host?");
    vms(1, "hosts = []").plan().fails_with("`hosts` is empty");
    assert_eq!(lab.report().vms_created, 0);

    // 76, then 64, then 60 GiB are the most.
    vms(3, "disk = { storage = \"fast\" }").converge();
    assert_eq!(spread(lab, "db"), [("pve1".to_owned(), 1), ("pve3".to_owned(), 2)].into());
    let hcl = std::fs::read_to_string(project.path("main.tf")).unwrap();
    project.write("main.tf", &hcl.replace("\"db\" {", "\"renamed\" {"));
    project.plan().fails_with("add a `moved` block");
}
