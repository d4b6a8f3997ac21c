//! Everything around a cluster: seeds, images, bridges, other VMs, nodes without a cluster, and the examples.

mod alike;
mod bridges;
mod examples;
mod images;
mod mtu;
mod nodes;
mod protection;
mod seeds;
pub mod servers;
mod streaming;
mod vms;

use talos_lab::Vm;

pub use self::examples::{assert_holds, destroy_with_namespace, provide_for_cilium};
use crate::harness::{Project, Running};

/// Makes this the configuration, with `local.ip[N]` and `local.cidr[N]` for the lab's addresses.
pub fn configure<'a>(project: &'a Project, hcl: &str) -> &'a Project {
    project.configure(format!(
        "variable \"subnet\" {{}}\nlocals {{\n  ip = [for n in range(60) : cidrhost(var.subnet, n)]\n  \
         cidr = [for ip in local.ip : \"${{ip}}/20\"]\n}}\n{hcl}"
    ))
}

fn log_in_as_root(project: &mut Project) {
    project.unset_env("PROXMOX_VE_API_TOKEN");
    project.set_env("PROXMOX_VE_USERNAME", "root@pam");
    project.set_env("PROXMOX_VE_PASSWORD", project.lab().password("root@pam"));
}

/// The VM with this name, each of whose keys must hold these options among others.
#[track_caller]
fn vm_with(project: &Project, name: &str, expected: &[(&str, &str)]) -> Vm {
    let vm = project.lab().vm(name).unwrap();
    for (key, options) in expected {
        let live = vm.config.get(*key).map_or("", String::as_str);
        let holds = |option| live.split(',').any(|found| found == option);
        assert!(options.split(',').all(holds), "{name} has {key} = {live:?}, not {options:?}");
    }
    assert!(vm.pending.is_empty(), "{name} has pending changes: {:?}", vm.pending);
    vm
}

#[track_caller]
fn destroy_all(project: &Project) {
    project.destroy().succeeds();
    let lab = project.lab();
    assert_eq!((lab.vms(), lab.volumes(), lab.files()), (vec![], vec![], vec![]));
}

/// Has the real cloud-init check a guest's seed, and returns the netplan that it makes of it.
#[track_caller]
pub fn read_by_cloud_init(project: &Project, name: &str) -> String {
    let seed = project.lab().seed(name).unwrap();
    // With no datasource listed, cloud-init has no metadata service to look for.
    let settings = project.write("seed/cloud.cfg", "datasource_list: [None]\n");
    let cloud_init = |line: &str| {
        Running::start(project.command("cloud-init").env("CLOUD_CFG", &settings).args(line.split(' '))).wait()
    };
    assert!(seed["meta-data"].contains("instance-id"));
    for document in
        ["user-data", "vendor-data"].into_iter().filter_map(|name| seed.get(name)).filter(|text| !text.is_empty())
    {
        project.write("seed/config", document);
        cloud_init("schema --config-file seed/config").succeeds().says("Valid");
    }
    project.write("seed/network", &seed["network-config"]);
    let convert = "devel net-convert --network-data seed/network --kind yaml --distro debian --output-kind netplan --directory seed";
    cloud_init(convert).succeeds();
    std::fs::read_to_string(project.path("seed/etc/netplan/50-cloud-init.yaml")).unwrap()
}
