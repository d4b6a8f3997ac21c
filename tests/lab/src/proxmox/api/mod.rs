//! The endpoints. Each module lists its routes at the top, with their privileges and parameters.

mod agent;
mod clone;
mod cluster;
mod containers;
mod firewall;
mod ha;
mod jobs;
mod migrate;
mod move_disk;
mod network;
mod pools;
mod power;
mod qemu;
mod storage;
mod tasks;
mod transfer;

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use serde_json::{Value, json};

pub use self::agent::PING;
pub use self::containers::Container;
pub use self::firewall::{Firewall, IpSet};
pub use self::jobs::Job;
pub use self::migrate::Move;
pub use self::network::{Interfaces, TapRefusal, installed};
use super::call::Call;
use super::error::{ApiError, Result, fail};
use super::keys;
use super::params::{self, Field, VMID};
use crate::world::World;

const ROUTES: &[&[Route]] = &[
    agent::ROUTES,
    clone::ROUTES,
    cluster::ROUTES,
    containers::ROUTES,
    firewall::ROUTES,
    ha::ROUTES,
    jobs::ROUTES,
    migrate::ROUTES,
    move_disk::ROUTES,
    network::ROUTES,
    pools::ROUTES,
    power::ROUTES,
    qemu::ROUTES,
    storage::ROUTES,
    tasks::ROUTES,
    transfer::ROUTES,
];

const ROOT_OPTIONS: [&str; 2] = ["skiplock", "keepActive"];

#[derive(Clone, Copy)]
enum Handler {
    Read(fn(&World, &Call) -> Result<Value>),
    /// Returns the whole envelope, for a reply that has more than `data`.
    ReadEnvelope(fn(&World, &Call) -> Result<Value>),
    Write(fn(&mut World, &Call) -> Result<Value>),
    /// Keeps the client waiting.
    Slow(fn(Call) -> BoxFuture<'static, Result<Value>>),
}

#[derive(Clone, Copy)]
pub struct Route {
    /// The method and the path. A last placeholder ending in `*` may span slashes.
    pattern: &'static str,
    /// An ACL path and the privileges of which the caller needs one there.
    needs: Option<(&'static str, &'static str)>,
    params: &'static [&'static [Field]],
    takes_vm_keys: bool,
    handler: Handler,
}

/// The route for a request, with the values of its placeholders.
pub fn route(method: &str, path: &str) -> Option<(&'static Route, BTreeMap<String, String>)> {
    ROUTES.iter().copied().flatten().find_map(|route| Some((route, route.placeholders(method, path)?)))
}

impl Route {
    const fn new(pattern: &'static str, handler: Handler) -> Self {
        Self { pattern, needs: None, params: &[], takes_vm_keys: false, handler }
    }

    const fn needs(self, path: &'static str, privileges: &'static str) -> Self {
        Self { needs: Some((path, privileges)), ..self }
    }

    const fn on_vm(self, privileges: &'static str) -> Self {
        self.needs("/vms/{vmid}", privileges)
    }

    const fn takes(self, params: &'static [&'static [Field]]) -> Self {
        Self { params, ..self }
    }

    const fn and_vm_keys(self) -> Self {
        Self { takes_vm_keys: true, ..self }
    }

    pub fn is_login(&self) -> bool {
        self.pattern == "POST /access/ticket"
    }

    fn placeholders(&self, method: &str, path: &str) -> Option<BTreeMap<String, String>> {
        let pattern = self.pattern.strip_prefix(method)?.strip_prefix(' ')?;
        let limit = if pattern.ends_with("*}") { pattern.split('/').count() } else { usize::MAX };
        let mut segments = path.splitn(limit, '/');
        let mut values = BTreeMap::new();
        for expected in pattern.split('/') {
            let segment = segments.next()?;
            match expected.strip_prefix('{') {
                Some(name) => drop(values.insert(name.trim_end_matches(['*', '}']).into(), segment.into())),
                None if expected == segment => {}
                None => return None,
            }
        }
        segments.next().is_none().then_some(values)
    }

    /// Checks in Proxmox's order, privileges first, and returns the reply's body.
    pub async fn serve(&self, mut call: Call) -> Result<Value> {
        if let Some((path, privileges)) = self.needs {
            let fill = |path: String, name| path.replace(&format!("{{{name}}}"), call.text(name));
            call.caller.need(&["node", "vmid", "storage", "poolid"].into_iter().fold(path.into(), fill), privileges)?;
        }
        let host = call.host();
        match call.sim.read(|world| world.pve.host(host).map(|host| host.online)) {
            None => {
                let why = format!("failed to get address info for: {host}: Name or service not known");
                return Err(fail(format!("hostname lookup '{host}' failed - {why}")));
            }
            Some(false) => return Err(ApiError::bare(595, "No route to host")),
            Some(true) => {}
        }
        call.params.retain(|name, value| call.path.get(name) != Some(value));
        self.check_parameters(&call)?;

        let sim = call.sim.clone();
        let data = match self.handler {
            Handler::Read(read) => sim.read(|world| read(world, &call)),
            Handler::ReadEnvelope(read) => return sim.read(|world| read(world, &call)),
            Handler::Write(write) => sim.change(|world| write(world, &call)),
            Handler::Slow(run) => run(call).await,
        };
        Ok(json!({ "data": data? }))
    }

    fn check_parameters(&self, call: &Call) -> Result<()> {
        let vm_key = |name: &str| keys::lookup(name, call.sim.options.pve).filter(|_| self.takes_vm_keys);
        let mut problems = params::problems(self.params, &call.params, |name| Some(vm_key(name)?.1));
        problems.extend(call.path.get("vmid").and_then(|id| VMID.check(id).err()).map(|why| ("vmid".into(), why)));
        for option in ROOT_OPTIONS.into_iter().filter(|option| call.flag(option) && !call.caller.is_root()) {
            problems.entry(option.into()).or_insert("Only root may use this option.".into());
        }
        if problems.is_empty() { Ok(()) } else { Err(ApiError::parameters(problems)) }
    }
}

/// Drops the null members of an object: Proxmox leaves out what is unset.
fn sparse(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
