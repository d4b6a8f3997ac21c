//! Applies that ended.

use talos_lab::{Options, PciMapping, Pve, Storage};

use super::{bare_node, debian, named, put_debian};
use crate::guests::servers::Sshd;
use crate::harness::{Cluster, Project};
use crate::released::{Recorder, lab_options};

fn well_equipped() -> Options {
    let mut options = lab_options();
    options.storages.push(Storage::directory("nfs", &["images"]).shared());
    Options { pools: vec!["prod".into()], pci_mappings: vec![PciMapping::new("gpu", &["pve1"])], ..options }
}

/// A cluster that uses most attributes, after an edit.
pub fn cluster(recorder: &Recorder) -> Project {
    let project = recorder.project(well_equipped());
    let sysctl = |name: &str| format!(r#"[yamlencode({{ machine = {{ sysctls = {{ "{name}" = "4096" }} }} }})]"#);
    let cluster = Cluster::of(3, 3)
        .set("extensions", r#"["iscsi-tools"]"#)
        .set("cert_sans", r#"["k8s.example.com"]"#)
        .set("dns_domain", r#""prod.local""#)
        .set("nameservers", "[local.ip[53]]")
        .set("search_domains", r#"["example.com"]"#)
        .set("pod_subnets", r#"["10.64.0.0/16"]"#)
        .set("service_subnets", r#"["10.65.0.0/16"]"#)
        .set("schedule_on_control_planes", "true")
        .set("patches", &sysctl("net.core.somaxconn"))
        .set("control_plane_patches", &sysctl("fs.inotify.max_user_instances"))
        .set("worker_patches", &sysctl("fs.inotify.max_user_watches"))
        .set("rollout", r#"{ max_unavailable_workers = 2, drain_timeout = "5m" }"#)
        .kubernetes("wait_for", r#""ready""#)
        .kubernetes("timeouts", r#"{ create = "15m" }"#)
        .on("", "disk", r#"{ storage = "local-lvm" }"#)
        .on("cp-2", "install", r#""iso""#)
        .on("cp-2", "firmware", r#""uefi""#)
        .on("cp-3", "secure_boot", "true")
        .on("cp-3", "tpm", "true")
        .on("w-1", "vm_id", "500")
        .on("w-1", "hostname", r#""db-1""#)
        .on("w-1", "description", r#""The database: 100% <ours>.\n\n# Ask first""#)
        .on("w-1", "tags", r#"["db", "prod"]"#)
        .on("w-1", "pool", r#""prod""#)
        .on("w-1", "sockets", "2")
        .on("w-1", "numa", "true")
        .on("w-1", "cpu_type", r#""host""#)
        .on("w-1", "cpu_flags", r#"["+pdpe1gb"]"#)
        .on("w-1", "memory_mib", "8192")
        .on("w-1", "balloon_mib", "4096")
        .on("w-1", "start_on_boot", "false")
        .on("w-1", "pci", r#"[{ mapping = "gpu", pcie = true, rombar = false }]"#)
        .on("w-1", "extra_config", r#"{ keyboard = "de" }"#)
        .on("w-1", "disk", r#"{ storage = "local-lvm", bus = "scsi", size_gib = 40, ssd = true, cache = "none" }"#)
        .on("w-1", "data_disks", DATA_DISKS)
        .on("w-1", "firewall", FIREWALL)
        .on("w-1", "network", NICS)
        .on("w-1", "labels", r#"{ tier = "db", "node-role.kubernetes.io/db" = "" }"#)
        .on("w-1", "taints", r#"{ dedicated = "db:NoSchedule" }"#)
        .on("w-1", "patches", &sysctl("vm.max_map_count"))
        .on("w-1", "timeouts", r#"{ update = "30m" }"#)
        .on("w-2", "network", "[{}]")
        .on("w-2", "extensions", r#"["util-linux-tools"]"#)
        .on("w-2", "kernel_args", r#"["mitigations=off"]"#)
        .on("w-3", "agent", "false")
        .on("w-3", "nameservers", "[local.ip[54]]");
    project.configure(&cluster).apply().succeeds();
    project.configure(cluster.on("w-3", "talos_version", r#""1.13.4""#).on("cp-1", "cores", "4")).apply().succeeds();
    project
}

const DATA_DISKS: &str = r#"{
    data = { size_gib = 100, extra = { backup = "0" } }
    logs = { size_gib = 10, storage = "nfs", format = "qcow2", bus = "scsi", slot = 3, discard = false }
  }"#;

const FIREWALL: &str = r#"{
    input_policy  = "ACCEPT"
    output_policy = "ACCEPT"
    rules = [
      { protocol = "tcp", ports = "5432,8000:8080", source = "192.0.2.0/24", comment = "Clients", log = "info" },
      { macro = "SSH", action = "REJECT" },
      { direction = "out", destination = "198.51.100.1", action = "DROP" },
    ]
  }"#;

const NICS: &str = r#"[
    { address = local.cidr[101], gateway = local.ip[1], mac = "02:00:00:00:01:65", extra = { queues = "2" } },
    { address = local.cidr[121], vlan = 20, mtu = 1400, address6 = "2001:db8::121/64" },
    { address = local.cidr[122], guest_vlan = 40 },
  ]"#;

/// Everything but a cluster, on Proxmox 8.
pub fn guests(recorder: &Recorder) -> Project {
    let project = recorder.project(Options { pve: Pve::V8, ..well_equipped() });
    project.lab().grant("Sys.Modify");
    put_debian(&project);
    let disk = r#"disk = { storage = "local-lvm" }"#;
    let nic =
        |n: u8| format!(r#"network = [{{ bridge = "vmbr0", address = local.cidr[{n}], gateway = local.ip[1] }}]"#);
    let schematic = project.register_schematic("siderolabs/iscsi-tools");
    let url = format!("{}/image/{schematic}/v1.12.6/metal-amd64.iso", project.lab().factory_url());
    let bridge = r#"ports = ["eno2"]; vlan_aware = true; mtu = 9000; address = local.cidr[50]; comment = "Storage""#;
    let seed = format!(
        r##"hostname = "seeded"; {}; nameservers = [local.ip[53]]; user_data = "#cloud-config\ntimezone: UTC\n"; vendor_data = "#cloud-config\n{{}}\n""##,
        nic(21)
    );
    let raw_seed = r##"meta_data = "instance-id: raw\n"; network_config = "{version: 2, ethernets: {eth0: {dhcp4: true}}}"; user_data_wo = "#cloud-config\npassword: throwaway\n"; user_data_wo_version = 3"##;
    let rich = [
        r#"description = "The bastion"; tags = ["edge"]; pool = "prod"; cores = 4; memory_mib = 2048; tpm = true"#,
        r#"firmware = "uefi"; extra_config = { keyboard = "de" }; pci = [{ mapping = "gpu" }]"#,
        r#"disk = { storage = "local-lvm", bus = "scsi", size_gib = 20, ssd = true }"#,
        r#"network = [{ bridge = "vmbr0", address = local.cidr[20], gateway = local.ip[1] }, { bridge = talos_proxmox_bridge.vmbr1.name, vlan = 7, mtu = 9000 }]"#,
        r#"cloud_init = { user = "admin", password = "throwaway", domain = "example.com", nameservers = [local.ip[53]], ssh_keys = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA admin"] }"#,
        &format!("data_disks = {DATA_DISKS}; firewall = {FIREWALL}"),
    ];
    let copy = r#"clone = talos_proxmox_vm.base.vm_id; memory_mib = 1024; cloud_init = { password_wo = "throwaway", password_wo_version = 1 }"#;
    let plain = r#"network = [{ bridge = "vmbr0" }]"#;
    let images = format!(
        "resource \"talos_proxmox_image\" \"talos\" {{\n  host = \"pve2\"\n  talos_version = \"1.13.4\"\n  \
         extensions = [\"qemu-guest-agent\"]\n  kernel_args = [\"mitigations=off\"]\n}}\n\
         resource \"talos_proxmox_image\" \"live\" {{\n  host = \"pve1\"\n  url = {url:?}\n  file_name = \"live.iso\"\n}}\n"
    );
    let resources = [
        images,
        named("proxmox_bridge", "vmbr1", bridge),
        named("nocloud_snippet", "seed", &seed),
        named("nocloud_snippet", "raw", raw_seed),
        debian("bastion", &rich.join("; ")),
        debian("base", &format!("{disk}; {plain}; template = true; cores = 3")),
        named("proxmox_vm", "copy", copy),
        debian("raw-seeded", &format!("{disk}; {plain}; nocloud = talos_nocloud_snippet.raw.seed")),
        named("proxmox_vm", "live", &format!("{disk}; {plain}; cdrom = talos_proxmox_image.live.file_id")),
        bare_node("seeded", &format!("{disk}; {plain}; nocloud = talos_nocloud_snippet.seed.seed")),
        bare_node("bare", &format!(r#"{disk}; {}; install = "iso""#, nic(22))),
    ];
    project.configure(Cluster::of(0, 0).unbootstrapped().and(&resources.concat())).apply().succeeds();
    project
}

/// A seed that went over SFTP.
pub fn snippets(recorder: &Recorder) -> Project {
    let (sshd, project) = Sshd::with_project();
    let (sshd, project) = (recorder.sshd.get_or_init(|| sshd), recorder.take(project));
    put_debian(&project);
    let ssh = format!("{{ password = {:?}, fingerprints = [{:?}] }}", Sshd::PASSWORD, sshd.fingerprint);
    let seed = r##"delivery = "snippets"; hostname = "web"; vendor_data = "#cloud-config\ntimezone: UTC\n""##;
    let resources = [
        format!("provider \"talos\" {{\n  proxmox = {{ ssh = {ssh} }}\n}}\n"),
        named("nocloud_snippet", "seed", seed),
        debian("web", r#"nocloud = talos_nocloud_snippet.seed.seed; cloud_init = { user = "admin" }"#),
    ];
    project.configure(resources.concat()).apply().succeeds();
    project
}

/// Of each kind of VM, one that is configured to be off and one that someone switched off.
pub fn stopped(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    put_debian(&project);
    let hcl = |started: bool| {
        let power = format!("started = {started}");
        let others = [debian("parked", &power), debian("halted", ""), bare_node("bare", &power)];
        Cluster::of(3, 2).on("w-1", "started", &started.to_string()).and(&others.concat())
    };
    project.configure(hcl(true)).apply().succeeds();
    project.configure(hcl(false)).apply().succeeds();
    ["cp-3", "w-2", "halted"].into_iter().for_each(|name| project.lab().power_off(name));
    project
}

/// A cluster of Talos 1.14 that nothing has bootstrapped, so that its worker keeps its seed.
pub fn waiting(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    project.configure(Cluster::of(1, 1).versions("1.14.0", "1.35.0").unbootstrapped()).apply().succeeds();
    project
}
