//! Sending a table of requests to one server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Map, Value, json};
use talos_lab::{Options, PciMapping, Pve, Storage};

use super::answer;
use super::step::{Caller, Step};
use super::table::{Table, Transcript};
use super::trouble::Trouble;
use crate::witness::proxmox::api::{Api, Reply, text};
use crate::witness::proxmox::host::{NAME, USER, shell};
use crate::witness::proxmox::site::{Server, Site};

/// The role that the guide makes.
const ROLE: &str = "/access/roles/Talos";
/// A VM of this name ignores the power button.
const DEAF: &str = "deaf";
/// Long enough for `/cluster/resources` to catch up.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Session {
    site: Site,
    server: Server,
    root: Api,
    token: Api,
    /// What the token holds by the guide, and what it holds now.
    usual: BTreeSet<String>,
    held: BTreeSet<String>,
    trouble: Option<Trouble>,
    variables: BTreeMap<&'static str, String>,
    /// Each VM's settings after the last write to it.
    settings: BTreeMap<String, Map<String, Value>>,
}

impl Session {
    pub fn open(server: Server) -> Self {
        let mut options = Options {
            pools: vec!["prod".into(), "test".into()],
            pci_mappings: vec![PciMapping::new("gpu", &[NAME])],
            status_lag: Duration::from_millis(100),
            task: Duration::from_millis(1),
            ..Options::default()
        };
        options.bridges.push("vmbr1".into());
        options.storages.push(Storage::directory("files", &["images", "iso"]));
        let mut site = Site::new(server, options);
        // Many of these requests are wrong on purpose.
        site.project = site.project.unjudged();
        let token = anonymous(&site, server).with_token(&variable(&site, "PROXMOX_VE_API_TOKEN"));
        site.log_in_as_root();
        site.project.lab().ignore_shutdown(DEAF);
        let schematic = site.project.register_schematic("siderolabs/qemu-guest-agent");
        let images = format!("{}/image/{schematic}/v1.12.6", site.project.lab().factory_url());
        let variables = BTreeMap::from([("password", variable(&site, "PROXMOX_VE_PASSWORD")), ("images", images)]);
        let root = anonymous(&site, server).with_password("root@pam", &variables["password"]);
        let granted = token.get("/access/permissions?path=/");
        let usual = BTreeSet::from_iter(granted["/"].as_object().unwrap().keys().cloned());
        Self {
            site,
            server,
            root,
            token,
            held: usual.clone(),
            usual,
            trouble: None,
            variables,
            settings: BTreeMap::new(),
        }
    }

    pub fn release(&self) -> Pve {
        if self.root.fields("/version")["release"].starts_with("8.") { Pve::V8 } else { Pve::V9 }
    }

    pub fn play(mut self, table: &Table) -> Transcript {
        table.steps().map(|step| (step.text.clone(), self.answer(&step))).collect()
    }

    fn answer(&mut self, step: &Step) -> Value {
        if step.trouble != self.trouble {
            self.suffer(step.trouble.clone());
        }
        let start = Instant::now();
        loop {
            let answer = self.ask(step);
            let is_awaited = step.filter.until.as_ref().is_none_or(|text| answer.to_string().contains(text));
            if is_awaited || start.elapsed() > PATIENCE {
                return answer;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn ask(&mut self, step: &Step) -> Value {
        let reply = self.send(step);
        let data = &reply.body["data"];
        if let Some(digest) = data["digest"].as_str().or(data[0]["digest"].as_str()) {
            self.variables.insert("digest", digest.into());
        }
        let upid = data.as_str().filter(|data| data.starts_with("UPID:")).map(String::from);
        let mut answer = answer::of(reply, &step.filter);
        if let Some(upid) = upid {
            if !step.filter.in_background {
                answer["task"] = self.root.finish(&upid).into();
            }
            self.variables.insert("upid", upid);
        }
        if let Some(changes) = step.vm().map(|id| self.changes(id)).filter(|changes| !changes.is_empty()) {
            answer["changes"] = changes.into();
        }
        answer::masked(answer)
    }

    fn send(&mut self, step: &Step) -> Reply {
        if let Caller::Token { without, with } = &step.caller {
            self.hold(self.usual.iter().filter(|held| !without.contains(held)).chain(with).cloned().collect());
        }
        // It takes the VM's lock some time after a stop, and keeps it if the VM runs again by then.
        if self.server == Server::Real && step.path.ends_with("/status/start") {
            shell("while pgrep -f 'qm [c]leanup' > /dev/null; do sleep 0.2; done");
        }
        let stranger = self.stranger(&step.caller);
        let api = stranger.as_ref().unwrap_or(if step.caller == Caller::Root { &self.root } else { &self.token });
        let source = step.param("file").or(step.param("url").filter(|_| step.param("checksum").is_some()));
        let file = match self.fill(source.unwrap_or_default()) {
            url if url.starts_with("http://") => api.fetch(&url),
            text => text.into_bytes(),
        };
        let sha256 = hex::encode(digest(&SHA256, &file));
        let params = step.params.iter().filter(|(name, _)| name != "file");
        let params = Vec::from_iter(params.map(|(name, value)| (name, self.fill(value).replace("{sha256}", &sha256))));
        let params = Vec::from_iter(params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let line = format!("{} {}", step.method, self.fill(&step.path));
        if step.param("file").is_some() { api.upload(&line, &params, &file) } else { api.call(&line, &params) }
    }

    fn fill(&self, text: &str) -> String {
        self.variables.iter().fold(text.into(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
    }

    /// A client without a valid login, for the callers that are such.
    fn stranger(&self, caller: &Caller) -> Option<Api> {
        let api = || anonymous(&self.site, self.server);
        Some(match caller {
            Caller::Token { .. } | Caller::Root => return None,
            Caller::Nobody => api(),
            Caller::WrongToken => api().with_token(&format!("{USER}!ghost=00000000-0000-0000-0000-000000000000")),
            Caller::WrongTicket => api().with_header("cookie", "PVEAuthCookie=PVE:root@pam:00000000::AAAA"),
            Caller::WrongCsrf => {
                let root = api().with_password("root@pam", &self.variables["password"]);
                root.with_header("csrfpreventiontoken", "00000000:AAAA")
            }
        })
    }

    /// Ends the trouble that the host is in, and begins another.
    fn suffer(&mut self, next: Option<Trouble>) {
        let last = std::mem::replace(&mut self.trouble, next.clone());
        for (trouble, on) in last.iter().map(|last| (last, false)).chain(next.iter().map(|next| (next, true))) {
            match self.server {
                Server::Real => trouble.set_on_the_host(on),
                Server::Lab(_) => trouble.set_in(self.site.project.lab(), on),
            }
        }
    }

    /// Leaves the token with exactly these privileges.
    fn hold(&mut self, wanted: BTreeSet<String>) {
        match self.server {
            _ if wanted == self.held => {}
            Server::Real => {
                let privileges = Vec::from_iter(wanted.iter().cloned()).join(",");
                self.root.run(&format!("PUT {ROLE}"), &[("privs", &privileges)]);
            }
            Server::Lab(_) => {
                let lab = self.site.project.lab();
                self.held.difference(&wanted).for_each(|privilege| lab.revoke(privilege));
                wanted.difference(&self.held).for_each(|privilege| lab.grant(privilege));
            }
        }
        self.held = wanted;
    }

    /// The settings of a VM that differ from the last look, with null for those that are gone.
    fn changes(&mut self, id: &str) -> Map<String, Value> {
        let rows = self.root.call(&format!("GET /nodes/{NAME}/qemu/{id}/pending"), &[]).body["data"].take();
        let mut now = Map::new();
        for row in rows.as_array().into_iter().flatten().filter(|row| row["key"] != "digest") {
            for (field, suffix) in [("value", ""), ("pending", " pending"), ("delete", " delete")] {
                now.extend(row.get(field).map(|value| (text(&row["key"]) + suffix, value.clone())));
            }
        }
        let before = self.settings.insert(id.into(), now.clone()).unwrap_or_default();
        if now.is_empty() && !before.is_empty() {
            return Map::from_iter([("gone".into(), json!(true))]);
        }
        let keys = before.keys().chain(now.keys()).filter(|&key| before.get(key) != now.get(key));
        keys.map(|key| (key.clone(), json!(now.get(key)))).collect()
    }
}

/// The host and the guide's role outlive a test.
impl Drop for Session {
    fn drop(&mut self) {
        self.suffer(None);
        self.hold(self.usual.clone());
    }
}

fn anonymous(site: &Site, server: Server) -> Api {
    let ca_pem = std::fs::read_to_string(variable(site, "PROXMOX_VE_CA_FILE")).unwrap();
    let connect = if server == Server::Real { Api::anonymous } else { Api::anonymous_and_kept_alive };
    connect(&variable(site, "PROXMOX_VE_ENDPOINT"), &ca_pem)
}

/// What the provider would find in its environment.
fn variable(site: &Site, name: &str) -> String {
    let command = site.project.command("env");
    let value = command.get_envs().find(|(own, _)| *own == name).and_then(|(_, value)| value);
    value.unwrap().to_str().unwrap().into()
}
