//! One control plane, real or simulated, with the configs made for it and a client that questions it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;
use talos_provider::talos::api::{Dialer, Endpoint, Maintenance, Node, Reached, TalosError, Target};
use talos_provider::talos::credentials::ClientCredentials;
use tokio::runtime::Runtime;

use crate::harness::{Cli, Project};

const HCL: &str = r#"
    resource "talos_machine_secrets" "this" {}
    resource "talos_machine_secrets" "other" {}
    locals {
      client = talos_machine_secrets.this.client_configuration
      edits = {
        first = {}
        live  = { machine = { nodeLabels = { edit = "live" } } }
        boot  = { machine = { env = { EDIT = "boot" } } }
      }
    }
    data "talos_machine_configuration" "config" {
      for_each           = local.edits
      cluster_name       = "prod"
      cluster_endpoint   = "https://${local.address}:6443"
      machine_type       = "controlplane"
      machine_secrets    = talos_machine_secrets.this.machine_secrets
      talos_version      = "v1.13"
      kubernetes_version = "1.34.3"
      config_patches = concat(local.patches, [
        yamlencode({ apiVersion = "v1alpha1", kind = "HostnameConfig", hostname = "cp-1", auto = "off" }),
        # Without discovery the provider learns no other address of the node, and so dials none.
        yamlencode({ machine = { certSANs = [local.address] }, cluster = { discovery = { enabled = false } } }),
        yamlencode({ cluster = { network = { cni = { name = "none" } } } }),
      ], each.key == "first" ? [] : [yamlencode(each.value)])
    }
    output "configs" {
      value     = { for name, config in data.talos_machine_configuration.config : name => config.machine_configuration }
      sensitive = true
    }
    output "clients" {
      value     = { this = local.client, other = talos_machine_secrets.other.client_configuration }
      sensitive = true
    }
"#;

/// The node under questioning.
pub struct Subject {
    pub project: Project,
    pub dialer: Dialer,
    /// The `first` config, that with a `live` edit, and that with one that takes a `boot`.
    pub configs: BTreeMap<String, String>,
    address: IpAddr,
    runtime: Runtime,
    /// The time between two attempts, of which there are at most 1,000.
    pause: Duration,
    answers: RefCell<Vec<String>>,
}

/// The client certificate in a `client_configuration`.
pub fn credentials(client: &Value) -> ClientCredentials {
    let [ca, certificate, key] =
        ["ca_certificate", "client_certificate", "client_key"].map(|name| client[name].as_str().unwrap());
    ClientCredentials::from_base64(ca, certificate, key).unwrap()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see docs/witnesses-talos.md"))
}

impl Subject {
    /// A new Talos 1.14 in maintenance mode on the platform `nocloud`, with 4 GiB and a 12 GiB SCSI disk.
    pub fn of_guest() -> Self {
        let address: IpAddr = variable("TALOS_GUEST").parse().unwrap();
        assert!(address.is_loopback(), "this test configures the node, so TALOS_GUEST has to be a loopback address");
        let project = Project::offline(Cli::Tofu);
        project.write("guest.yaml", &std::fs::read_to_string(variable("TALOS_GUEST_PATCH")).unwrap());
        Self::new(project, address, r#"locals { patches = [file("guest.yaml")] }"#, Duration::from_secs(2))
    }

    /// The same in a lab.
    pub fn in_lab() -> Self {
        let project = Project::new(Cli::Tofu);
        let address = project.lab().address(11);
        let vm = format!(
            r#"locals {{ patches = [] }}
            resource "talos_proxmox_node" "vm" {{
              name          = "cp-1"
              host          = "pve1"
              talos_version = "1.14.0"
              agent         = false
              disk          = {{ size_gib = 12, bus = "scsi" }}
              network       = [{{ address = "{address}/20" }}]
            }}"#
        );
        Self::new(project, address.into(), &vm, Duration::from_millis(100))
    }

    fn new(project: Project, address: IpAddr, own: &str, pause: Duration) -> Self {
        project.configure(format!("{HCL}\n{own}\nlocals {{ address = \"{address}\" }}")).apply().succeeds();
        Self {
            dialer: Dialer::with_credentials(&credentials(&project.output("clients")["this"])).unwrap(),
            configs: serde_json::from_value(project.output("configs")).unwrap(),
            project,
            address,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            pause,
            answers: RefCell::default(),
        }
    }

    pub fn target(&self) -> Target {
        Endpoint::from(self.address).into()
    }

    pub async fn maintenance(&self) -> Result<Maintenance, TalosError> {
        match self.dialer.connect_or_maintenance(&self.target()).await? {
            Reached::Maintenance(node) => Ok(node),
            Reached::Configured(_) => panic!("the node has a config already"),
        }
    }

    /// Makes attempts until one gives something.
    fn wait_for<T>(&self, what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
        let paced = |_| {
            self.runtime.block_on(attempt()).or_else(|| {
                std::thread::sleep(self.pause);
                None
            })
        };
        (0..1000).find_map(paced).unwrap_or_else(|| panic!("never happened: {what}"))
    }

    pub fn wait_until(&self, what: &str, holds: impl AsyncFn(&Node) -> Result<bool, TalosError>) {
        self.wait_for(what, async || {
            holds(&self.dialer.dial(self.address).await.ok()?).await.ok().filter(|holds| *holds)
        });
    }

    /// Waits until these services are healthy.
    pub fn wait_for_services(&self, wanted: &[&str]) {
        self.wait_until(&format!("{wanted:?} are healthy"), async |node| {
            let services = node.services().await?;
            Ok(wanted.iter().all(|id| services.iter().any(|service| service.id == *id && service.healthy)))
        });
    }

    /// Notes a value as `Debug` has it, or the kind of an error. An emulated node can miss the client's deadline, and
    /// is then asked again.
    pub fn note<T: Debug>(&self, question: &str, call: impl AsyncFn() -> Result<T, TalosError>) {
        let answer = self.wait_for(question, async || match call().await.inspect_err(|error| eprintln!("{error}")) {
            Ok(value) => Some(format!("{value:?}").replace('"', "")),
            Err(TalosError::Unreachable(..)) => None,
            Err(TalosError::Refused { code, .. }) => Some(format!("refused with {code:?}")),
            Err(error) => Some(error.to_string()),
        });
        let row = format!("{question}\t{}", answer.replace(&self.address.to_string(), "NODE"));
        eprintln!("{row}");
        self.answers.borrow_mut().push(row);
    }

    /// Notes the answer of the configured node.
    pub fn ask<T: Debug>(&self, question: &str, call: impl AsyncFn(&Node) -> Result<T, TalosError>) {
        self.note(question, async || call(&self.dialer.dial(self.address).await?).await);
    }

    /// Notes its first answer that does not say to come back later.
    pub fn ask_until_ready<T: Debug>(&self, question: &str, call: impl AsyncFn(&Node) -> Result<T, TalosError>) {
        let answer = self.wait_for(question, async || {
            let answer =
                call(&self.dialer.dial(self.address).await.ok()?).await.inspect_err(|error| eprintln!("{error}"));
            (!answer.as_ref().is_err_and(TalosError::is_transient)).then(|| answer.map(|value| format!("{value:?}")))
        });
        self.note(question, async || answer.clone());
    }

    pub fn into_answers(self) -> Vec<String> {
        self.answers.into_inner()
    }
}
