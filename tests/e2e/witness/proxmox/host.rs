//! The real host: its logins, and making it as bare or as furnished as a lab with the same options.

use std::net::IpAddr;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard};

use talos_lab::{Options, Pve};

use super::api::Api;
use crate::harness::Running;

/// The name that the lab gives its first host, and that the examples use.
pub const NAME: &str = "pve1";
/// Where the host's stand-in for `kvm` looks for the lab.
pub const LAB: &str = "127.0.0.1:8007";
/// The user whom the guide makes.
pub const USER: &str = "terraform@pve";
/// Holds what a test grants beyond the guide's role.
const EXTRA_ROLE: &str = "TalosExtra";

pub struct Host {
    pub endpoint: String,
    pub release: Pve,
    pub ca_pem: String,
    /// Made by the guide's commands.
    pub token: String,
    pub root_password: String,
}

impl Host {
    /// The host, once no other test has it.
    pub fn claim() -> MutexGuard<'static, Self> {
        static HOST: LazyLock<Mutex<Host>> = LazyLock::new(|| Mutex::new(Host::take_over()));
        HOST.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// These tests delete every VM that they find, so they refuse any host that could be running a real one.
    fn take_over() -> Self {
        let endpoint = std::env::var("PVE").expect("set PVE to the URL of a Proxmox; see docs/witnesses.md");
        let address = url::Url::parse(&endpoint).ok().and_then(|url| url.host_str()?.parse::<IpAddr>().ok());
        assert!(address.is_some_and(|address| address.is_loopback()), "PVE is {endpoint}, not a loopback address");
        assert!(shell("kvm --version").contains("talos-lab"), "the host's kvm is not the lab's stand-in");
        assert_eq!(shell("hostname").trim(), NAME);

        let root_password = format!("{:032x}", fastrand::u128(..));
        shell(&format!("echo root:{root_password} | chpasswd"));
        let ca_pem = shell("cat /etc/pve/pve-root-ca.pem");
        let mut host = Self { endpoint, release: Pve::V9, ca_pem, token: String::new(), root_password };
        let root = host.root();
        if root.fields("/version")["release"].starts_with("8.") {
            host.release = Pve::V8;
        }
        // What an earlier run made.
        root.call(&format!("DELETE /access/users/{USER}"), &[]);
        root.call("DELETE /access/roles/Talos", &[]);
        host.token = token_by_the_guide(host.release);
        host
    }

    pub fn root(&self) -> Api {
        Api::anonymous(&self.endpoint, &self.ca_pem).with_password("root@pam", &self.root_password)
    }

    /// Gives the token one more privilege, until the host is next reset.
    pub fn grant(&self, privilege: &str) {
        let root = self.root();
        root.run(&format!("PUT /access/roles/{EXTRA_ROLE}"), &[("privs", privilege), ("append", "1")]);
        root.run("PUT /access/acl", &[("path", "/"), ("users", USER), ("roles", EXTRA_ROLE)]);
    }

    /// Removes whatever another test has left, and then makes the storages, bridges, pools and mappings of `options`.
    pub fn reset(&self, options: &Options) {
        let root = self.root();
        remove_guests(&root);
        root.call(&format!("DELETE /access/roles/{EXTRA_ROLE}"), &[]);
        root.run("POST /access/roles", &[("roleid", EXTRA_ROLE)]);
        reset_storages(&root, options);
        reset_bridges(&root, options);
        for pool in root.list("/pools", "poolid").iter().rev() {
            root.run("DELETE /pools", &[("poolid", pool)]);
        }
        for pool in &options.pools {
            root.run("POST /pools", &[("poolid", pool)]);
        }
        for mapping in root.list("/cluster/mapping/pci", "id") {
            root.run(&format!("DELETE /cluster/mapping/pci/{mapping}"), &[]);
        }
        let devices = root.get(&format!("/nodes/{NAME}/hardware/pci"));
        for (index, mapping) in options.pci_mappings.iter().enumerate() {
            let field = |name: &str| super::api::text(&devices[index][name]).replace("0x", "");
            let [path, group] = ["id", "iommugroup"].map(field);
            let [id, subsystem] = [["vendor", "device"], ["subsystem_vendor", "subsystem_device"]]
                .map(|names| names.map(field).join(":"));
            let map = format!("node={NAME},path={path},id={id},subsystem-id={subsystem},iommugroup={group}");
            root.run("POST /cluster/mapping/pci", &[("id", &mapping.name), ("map", &map)]);
        }
    }
}

/// Runs a command on the host as its root, and returns the output.
#[track_caller]
pub fn shell(command: &str) -> String {
    let line = std::env::var("PVE_SHELL").expect("set PVE_SHELL to a way onto the host; see docs/witnesses.md");
    let words = Vec::from_iter(line.split_whitespace());
    Running::start(Command::new(words[0]).args(&words[1..]).arg(command)).wait().succeeds().stdout.clone()
}

/// Runs the first block of the guide as it stands, and reads the token off the table that it prints.
fn token_by_the_guide(release: Pve) -> String {
    let guide = include_str!("../../../../docs/guides/first-cluster.md");
    let commands = guide.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let commands = match release {
        Pve::V8 => commands.replace("VM.GuestAgent.Audit", "VM.Monitor"),
        Pve::V9 => commands.to_owned(),
    };
    let table = shell(&format!("set -e\n{commands}"));
    let cell = |pattern: &str| regex::Regex::new(pattern).unwrap().find(&table).unwrap().as_str().to_owned();
    format!("{}={}", cell(r"\w+@\w+!\w+"), cell("[0-9a-f]{8}-[0-9a-f-]{27}"))
}

fn remove_guests(root: &Api) {
    for id in root.list(&format!("/nodes/{NAME}/qemu"), "vmid").iter().rev() {
        let vm = format!("/nodes/{NAME}/qemu/{id}");
        root.run(&format!("POST {vm}/status/stop"), &[("skiplock", "1"), ("overrule-shutdown", "1")]);
        root.run(&format!("PUT {vm}/config"), &[("skiplock", "1"), ("delete", "protection,lock")]);
        root.run(&format!("DELETE {vm}"), &[("purge", "1")]);
    }
}

/// `local` and `local-lvm` are the installer's. Any other is a directory.
fn reset_storages(root: &Api, options: &Options) {
    for storage in root.list("/storage", "storage") {
        let content = format!("/nodes/{NAME}/storage/{storage}/content");
        if storage == "local" {
            root.run("PUT /storage/local", &[("content", "iso,import,snippets,images")]);
        }
        for volume in root.list(&content, "volid") {
            root.run(&format!("DELETE {content}/{volume}"), &[]);
        }
        if !["local", "local-lvm"].contains(&storage.as_str()) {
            root.run(&format!("DELETE /storage/{storage}"), &[]);
        }
    }
    for storage in &options.storages {
        let content = ("content", &*storage.content.join(","));
        match storage.name.as_str() {
            name @ ("local" | "local-lvm") => root.run(&format!("PUT /storage/{name}"), &[content]),
            name => {
                let path = format!("/mnt/pve/{name}");
                root.run("POST /storage", &[("storage", name), ("type", "dir"), ("path", &path), content]);
            }
        }
    }
}

fn reset_bridges(root: &Api, options: &Options) {
    let network = format!("/nodes/{NAME}/network");
    root.run(&format!("DELETE {network}"), &[]);
    for bridge in root.list(&format!("{network}?type=bridge"), "iface").iter().filter(|name| *name != "vmbr0") {
        root.run(&format!("DELETE {network}/{bridge}"), &[]);
    }
    for bridge in options.bridges.iter().filter(|name| *name != "vmbr0") {
        let settings = [("iface", &**bridge), ("type", "bridge"), ("bridge_vlan_aware", "1"), ("autostart", "1")];
        root.run(&format!("POST {network}"), &settings);
    }
    root.run(&format!("PUT {network}"), &[]);
}
