//! A working directory in front of one Proxmox host, which is the real one or the lab's. Either way, a test looks at
//! the host only through its API.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use talos_lab::{Options, Pve};

use super::api::Api;
use super::host::{Host, LAB, NAME, shell};
use crate::harness::{Cli, Project};

/// Whose API server it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Real,
    Lab(Pve),
}

pub struct Site {
    pub project: Project,
    /// Logged in as `root@pam`.
    pub root: Api,
    /// Dropped after the project, whose lab has to be gone before another can start.
    host: Option<MutexGuard<'static, Host>>,
}

impl Site {
    /// The real host, as it was installed.
    pub fn real() -> Self {
        Self::new(Server::Real, Options::default())
    }

    /// A host with the storages, bridges, pools and PCI mappings of `options`.
    pub fn new(server: Server, options: Options) -> Self {
        let options = Options { hosts: 1, ..options };
        if let Server::Lab(pve) = server {
            let project = Project::with(Cli::Tofu, Options { pve, ..options });
            let lab = project.lab();
            let root = Api::anonymous(&lab.endpoints()[0], lab.ca_pem());
            return Self { root: root.with_password("root@pam", &lab.password("root@pam")), project, host: None };
        }
        let host = Host::claim();
        host.reset(&options);
        let mut project = Project::with(Cli::Tofu, Options { kvm: Some(LAB.parse().unwrap()), ..options });
        project.set_env("PROXMOX_VE_ENDPOINT", &host.endpoint);
        project.set_env("PROXMOX_VE_API_TOKEN", &host.token);
        project.set_env("PROXMOX_VE_CA_FILE", project.write("pve-root-ca.pem", &host.ca_pem).display());
        Self { project, root: host.root(), host: Some(host) }
    }

    pub fn grant(&self, privilege: &str) {
        match &self.host {
            Some(host) => host.grant(privilege),
            None => self.project.lab().grant(privilege),
        }
    }

    pub fn log_in_as_root(&mut self) {
        let in_the_lab = || self.project.lab().password("root@pam");
        let password = self.host.as_ref().map_or_else(in_the_lab, |host| host.root_password.clone());
        self.project.unset_env("PROXMOX_VE_API_TOKEN");
        self.project.set_env("PROXMOX_VE_USERNAME", "root@pam");
        self.project.set_env("PROXMOX_VE_PASSWORD", password);
    }

    /// Lets the provider log in to the real host's SSH server as root, and returns its public key.
    pub fn allow_ssh(&mut self) -> String {
        self.project.tool("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", "key"]).succeeds();
        let [private, public] =
            ["key", "key.pub"].map(|name| std::fs::read_to_string(self.project.path(name)).unwrap());
        shell(&format!("echo '{}' >> /root/.ssh/authorized_keys", public.trim()));
        let host_key = shell("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub");
        self.project.set_env("PROXMOX_VE_SSH_USERNAME", "root");
        self.project.set_env("PROXMOX_VE_SSH_PRIVATE_KEY", private);
        self.project.set_env("PROXMOX_VE_SSH_FINGERPRINTS", host_key.split(' ').nth(1).unwrap());
        public
    }

    /// Reads a path under the host's.
    #[track_caller]
    pub fn fields(&self, path: &str) -> BTreeMap<String, String> {
        self.root.fields(&format!("/nodes/{NAME}/{path}"))
    }

    /// The ids of the VMs, by name.
    pub fn vms(&self) -> BTreeMap<String, String> {
        let ids = self.root.list(&format!("/nodes/{NAME}/qemu"), "vmid");
        ids.into_iter().map(|id| (self.fields(&format!("qemu/{id}/config"))["name"].clone(), id)).collect()
    }

    /// The configuration of a VM in which nothing is pending.
    #[track_caller]
    pub fn config(&self, id: &str) -> BTreeMap<String, String> {
        let config = self.fields(&format!("qemu/{id}/config"));
        assert_eq!(config, self.fields(&format!("qemu/{id}/config?current=1")), "VM {id} has pending changes");
        config
    }

    pub fn bridges(&self) -> Vec<String> {
        self.root.list(&format!("/nodes/{NAME}/network?type=bridge"), "iface")
    }

    /// The ids of all disks and files.
    pub fn volumes(&self) -> Vec<String> {
        let storages = format!("/nodes/{NAME}/storage");
        let on = |storage| self.root.list(&format!("{storages}/{storage}/content"), "volid");
        self.root.list(&storages, "storage").into_iter().flat_map(on).collect()
    }

    /// Destroys everything, with leave for what `allow_destroy` lists.
    #[track_caller]
    pub fn tear_down(&mut self, allow_destroy: &str) {
        self.project.set_env("TALOS_ALLOW_DESTROY", allow_destroy);
        self.project.destroy().succeeds();
        self.assert_nothing_left();
    }

    /// Only the images that nodes share may remain.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let mut volumes = self.volumes();
        volumes.retain(|volume| !volume.contains("nocloud-amd64"));
        assert_eq!((self.vms(), volumes), (BTreeMap::new(), Vec::new()));
        assert!(self.project.lab().vms().iter().all(|vm| !vm.running), "a guest outlived its VM");
    }
}
