//! The HA manager. It works in rounds, so whatever it is asked is done later, and its failures are told to nobody.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::api::Move;
use crate::world::{Cause, World};

/// A host that has been silent for so many rounds has reset itself, and its VMs are recovered.
const FENCING: u32 = 6;

#[derive(Default)]
pub struct Manager {
    pub services: BTreeMap<u32, Service>,
    /// What it has been asked since its last round.
    pub commands: Vec<(u32, Command)>,
    /// For how many rounds each host has been offline.
    silences: BTreeMap<String, u32>,
    next_round: Option<Instant>,
}

/// A VM in HA's configuration.
#[derive(Default)]
pub struct Service {
    /// What `resources.cfg` says of it.
    pub settings: BTreeMap<String, String>,
    /// `None` until the manager has seen it.
    pub state: Option<State>,
    command: Option<Command>,
    /// The hosts on which it has failed to start, once for each try.
    failures: Vec<String>,
}

#[derive(Clone)]
pub enum Command {
    Stop(Duration),
    Migrate(String),
}

#[derive(Clone, PartialEq)]
pub enum State {
    Started,
    /// With the grace, and once the guest has been asked, the moment at which that ends.
    RequestStop(Duration, Option<Instant>),
    Stopped,
    Migrate(String),
    Error,
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::RequestStop(..) => "request_stop",
            Self::Stopped => "stopped",
            Self::Migrate(_) => "migrate",
            Self::Error => "error",
        }
    }
}

impl Service {
    pub fn wanted(&self) -> &str {
        self.settings.get("state").map_or("started", |state| if state == "enabled" { "started" } else { state })
    }

    pub fn want(&mut self, state: &str) {
        self.settings.insert("state".into(), state.into());
    }

    fn limit(&self, name: &str) -> usize {
        self.settings.get(name).and_then(|limit| limit.parse().ok()).unwrap_or(1)
    }
}

impl Manager {
    /// The service of a VM whose calls go through HA.
    pub fn managed(&self, vm: u32) -> Option<&Service> {
        self.services.get(&vm).filter(|service| service.wanted() != "ignored")
    }
}

impl World {
    pub fn run_ha(&mut self, now: Instant) {
        if self.pve.quorum.is_lost || self.pve.ha.next_round.is_some_and(|due| now < due) {
            return;
        }
        self.pve.ha.next_round = Some(now + 2 * self.beat());
        for host in &self.pve.hosts {
            let silence = self.pve.ha.silences.entry(host.name.clone()).or_default();
            *silence = if host.online { 0 } else { *silence + 1 };
        }
        for (vm, command) in std::mem::take(&mut self.pve.ha.commands) {
            let known = self.pve.ha.services.get_mut(&vm).filter(|service| service.state.is_some());
            known.into_iter().for_each(|service| service.command = Some(command.clone()));
        }
        for (vm, mut service) in std::mem::take(&mut self.pve.ha.services) {
            service.state = self.next_state(vm, &mut service, now);
            self.pve.ha.services.insert(vm, service);
        }
    }

    fn next_state(&mut self, vm: u32, service: &mut Service, now: Instant) -> Option<State> {
        let host = self.pve.vms.get(&vm).filter(|_| service.wanted() != "ignored")?.host.clone();
        let (is_wanted, usual_stop) =
            (service.wanted() == "started", State::RequestStop(Duration::from_secs(60), None));
        let Some(state) = service.state.clone() else {
            return Some(if is_wanted { State::Started } else { usual_stop });
        };
        if !self.pve.is_online(&host) {
            let is_due = self.pve.ha.silences.get(&host).is_some_and(|rounds| *rounds > FENCING);
            if is_due && state != State::Error && service.wanted() != "disabled" {
                self.take_from_fenced(vm, &host);
            }
            return Some(state);
        }
        let command = service.command.take_if(|_| matches!(state, State::Started | State::Stopped));
        Some(match (state, command) {
            (State::Error, _) if service.wanted() == "disabled" => {
                service.failures.clear();
                State::Stopped
            }
            (State::Error, _) => State::Error,
            (_, Some(Command::Migrate(target))) if target != host && self.pve.is_online(&target) => {
                State::Migrate(target)
            }
            (State::Started, Some(Command::Stop(grace))) => {
                service.want("stopped");
                State::RequestStop(grace, None)
            }
            (State::Stopped, _) if is_wanted => State::Started,
            (State::Started, _) if !is_wanted => usual_stop,
            (State::Started, _) => self.keep_running(vm, &host, service),
            (State::Stopped, _) if self.guests.contains_key(&vm) => usual_stop,
            (State::Stopped, _) => State::Stopped,
            (State::RequestStop(grace, end), _) => self.stop_for_ha(vm, &host, (grace, end), now),
            (State::Migrate(target), _) => {
                self.move_for_ha(vm, &host, &target);
                if is_wanted { State::Started } else { usual_stop }
            }
        })
    }

    fn stop_for_ha(&mut self, vm: u32, host: &str, (grace, end): (Duration, Option<Instant>), now: Instant) -> State {
        if self.guests.contains_key(&vm) && !grace.is_zero() && end.is_none_or(|end| now < end) {
            end.is_none().then(|| self.press_power_button(vm));
            return State::RequestStop(grace, end.or(Some(now + grace)));
        }
        self.power_off(vm, Cause::Api);
        if self.apply_pending(host, vm).is_ok() { State::Stopped } else { State::Error }
    }

    /// Starts a VM that is off, also one whose guest has powered itself off.
    fn keep_running(&mut self, vm: u32, host: &str, service: &mut Service) -> State {
        let started = if self.guests.contains_key(&vm) { Ok(Vec::new()) } else { self.start_vm(vm, Cause::Api) };
        let Err(error) = started else {
            service.failures.clear();
            return State::Started;
        };
        self.print(vm, error.to_string());
        service.failures.push(host.into());
        let tries = service.limit("max_restart") + 1;
        match (service.failures.len() % tries, self.least_used(&service.failures)) {
            (1.., _) => State::Started,
            (_, Some(other)) if service.failures.len() / tries <= service.limit("max_relocate") => {
                State::Migrate(other)
            }
            _ => State::Error,
        }
    }

    fn move_for_ha(&mut self, id: u32, host: &str, target: &str) {
        let order = Move { id, host, target, storages: "", force: true, with_local_disks: true };
        if let Err(error) = order.carry_out(self) {
            self.print(id, error.to_string());
        }
    }

    /// Takes a VM from a fenced host. Only its configuration moves, wherever its disks are.
    fn take_from_fenced(&mut self, id: u32, host: &str) {
        for vm in Vec::from_iter(self.pve.vms.values().filter(|vm| vm.host == host).map(|vm| vm.id)) {
            self.power_off(vm, Cause::Hand);
        }
        if let Some((target, vm)) = self.least_used(&[]).zip(self.pve.vms.get_mut(&id)) {
            vm.host = target;
        }
    }

    fn least_used(&self, except: &[String]) -> Option<String> {
        let load =
            |host: &str| self.pve.vms.values().filter(|vm| vm.host == host && self.guests.contains_key(&vm.id)).count();
        let hosts = self.pve.hosts.iter().filter(|host| host.online && !except.contains(&host.name));
        hosts.min_by_key(|host| load(&host.name)).map(|host| host.name.clone())
    }
}
