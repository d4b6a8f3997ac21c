//! The requests and the state that the real `bpg/proxmox` provider left behind, moved into a lab.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use talos_lab::{Lab, Options, PciMapping};
use tokio::runtime::Runtime;

use crate::harness::{Cli, Project, eventually};

#[derive(Debug, Deserialize)]
struct Recorded {
    phase: String,
    method: String,
    path: String,
    params: BTreeMap<String, String>,
    /// Absent for 200.
    status: Option<u16>,
}

/// One folder of `peers/bpg` in `DATA`.
pub struct Recording(PathBuf);

impl Recording {
    pub fn all() -> Vec<Self> {
        let data = std::env::var("DATA").expect("run this through `make conformance`");
        let entries = Path::new(&data).join("peers/bpg").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut folders: Vec<_> = entries.filter(|entry| entry.is_dir()).collect();
        folders.sort();
        assert!(!folders.is_empty());
        folders.into_iter().map(Self).collect()
    }

    pub fn name(&self) -> &str {
        self.0.file_name().unwrap().to_str().unwrap()
    }

    /// A project whose lab has what the recordings take for granted.
    pub fn site(cli: Cli) -> Project {
        let pci_mappings = vec![PciMapping::new("gpu", &["pve3"])];
        let project = Project::with(cli, Options { pci_mappings, ..Options::default() });
        project.lab().put_file("pve3", "local:snippets/talos-gpu-1-meta.yaml", b"local-hostname: talos-gpu-1\n");
        project
    }

    /// One of its files, with the guests' addresses moved into the lab.
    fn read(&self, name: &str, lab: &Lab) -> String {
        let prefix = |n: u32| lab.address(n << 8).to_string().trim_end_matches('0').to_owned();
        let text = std::fs::read_to_string(self.0.join(name)).unwrap();
        text.replace("192.0.2.", &prefix(0)).replace("198.51.100.", &prefix(1))
    }

    /// Sends the requests of these phases, each of which must end as it did, and returns how many there were.
    pub fn replay(&self, project: &Project, phases: &[&str]) -> usize {
        let (lab, schematic) = (project.lab(), project.register_schematic("siderolabs/qemu-guest-agent"));
        let (client, lines) = (Client::new(lab), self.read("requests.jsonl", lab));
        let mut requests: Vec<Recorded> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        requests.retain(|request| phases.contains(&request.phase.as_str()));

        // For the bridge. Whatever follows the replay does without it.
        lab.grant("Sys.Modify");
        let mut task = String::new();
        for request in &mut requests {
            request.params.entry("url".into()).and_modify(|url| *url = image_in_lab(url, lab, &schematic));
            let send = || client.send(&request.method, &request.path.replace("{upid}", &task), &request.params);
            if request.path.contains("/agent/") {
                eventually("the guest agent answers", || send().0 == 200);
            }
            let (status, body) = send();
            assert_eq!(status, request.status.unwrap_or(200), "{request:?}\n{body}");
            if let Some(upid) = body["data"].as_str().filter(|data| data.starts_with("UPID:")) {
                let outcome = client.finish(upid);
                assert!(outcome == "OK" || outcome.starts_with("WARNINGS"), "{request:?}\n{outcome}");
                task = upid.to_owned();
            }
        }
        lab.revoke("Sys.Modify");
        requests.len()
    }

    /// The state after the phase `create`, as `cli` would have written it with the MACs that this lab chose.
    pub fn state(&self, lab: &Lab, cli: Cli) -> Value {
        let mut text = self.read("terraform.tfstate", lab);
        let recorded: Value = serde_json::from_str(&text).unwrap();
        let resources = recorded["resources"].as_array().unwrap();
        for instance in resources.iter().flat_map(|resource| resource["instances"].as_array().unwrap()) {
            let attributes = &instance["attributes"];
            for (index, nic) in attributes["network_device"].as_array().into_iter().flatten().enumerate() {
                let live = &lab.vm(attributes["name"].as_str().unwrap()).unwrap().config[&format!("net{index}")];
                text = text.replace(nic["mac_address"].as_str().unwrap(), live.split(['=', ',']).nth(1).unwrap());
            }
        }
        let (own, other) = match cli {
            Cli::Tofu | Cli::OldTofu => ("registry.opentofu.org", "registry.terraform.io"),
            Cli::Terraform | Cli::OldTerraform => ("registry.terraform.io", "registry.opentofu.org"),
        };
        serde_json::from_str(&text.replace(other, own)).unwrap()
    }
}

/// The same release and platform with a guest agent, which the recordings wait for. Talos stands in for other systems,
/// since only it has an agent in the lab.
fn image_in_lab(url: &str, lab: &Lab, schematic: &str) -> String {
    let file = url.split_once("/image/").and_then(|(_, path)| path.split_once('/'));
    let file = file.map_or("v1.12.6/nocloud-amd64.qcow2", |(_, file)| file);
    format!("{}/image/{schematic}/{file}", lab.factory_url())
}

/// Sends requests to `pve1` as they are.
struct Client<'a> {
    lab: &'a Lab,
    http: reqwest::Client,
    runtime: Runtime,
}

impl<'a> Client<'a> {
    fn new(lab: &'a Lab) -> Self {
        let ca = reqwest::Certificate::from_pem(lab.ca_pem().as_bytes()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).pool_max_idle_per_host(0);
        Self { lab, http: http.build().unwrap(), runtime: Runtime::new().unwrap() }
    }

    fn send(&self, method: &str, path: &str, params: &BTreeMap<String, String>) -> (u16, Value) {
        let request =
            self.http.request(method.parse().unwrap(), format!("{}/api2/json{path}", self.lab.endpoints()[0]));
        let request = request.header("authorization", format!("PVEAPIToken={}", self.lab.api_token()));
        let request = if ["POST", "PUT"].contains(&method) { request.form(params) } else { request.query(params) };
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or_default())
        })
    }

    /// Waits for a task, and returns its exit status.
    fn finish(&self, upid: &str) -> String {
        let path = format!("/nodes/{}/tasks/{upid}/status", upid.split(':').nth(1).unwrap());
        let outcome = || self.send("GET", &path, &BTreeMap::new()).1["data"]["exitstatus"].as_str().map(String::from);
        eventually("the task ends", || outcome().is_some());
        outcome().unwrap()
    }
}
