//! The QEMU guest agent.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Handler::Slow;
use super::{Route, sparse};
use crate::Pve;
use crate::proxmox::call::Call;
use crate::proxmox::error::{Result, fail};
use crate::talos::Os;
use crate::world::{Quirk, World};

/// How long Proxmox waits for the agent to answer a ping.
pub const PING: Duration = Duration::from_secs(3);

pub const ROUTES: &[Route] = &[Route::new(
    "GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces",
    Slow(|call| Box::pin(network_interfaces(call))),
)];

async fn network_interfaces(call: Call) -> Result<Value> {
    let id = call.vmid();
    let privileges = match call.sim.options.pve {
        Pve::V8 => "VM.Monitor",
        Pve::V9 => "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted",
    };
    call.caller.need(&format!("/vms/{id}"), privileges)?;
    call.sim.read(|world| match world.pve.vm(call.host(), id)?.get("agent") {
        None => Err(fail("No QEMU guest agent configured")),
        Some(_) if !world.guests.contains_key(&id) => Err(fail(format!("VM {id} is not running"))),
        Some(_) => Ok(()),
    })?;
    let answer = call.sim.until(|world| world.agent_interfaces(id));
    let interfaces = tokio::time::timeout(PING, answer).await.map_err(|_| fail("QEMU guest agent is not running"))?;
    Ok(json!({ "result": interfaces }))
}

impl World {
    /// What the VM's agent lists, if one runs.
    pub fn agent_interfaces(&self, vm: u32) -> Option<Vec<Value>> {
        self.os(vm).filter(|os| os.agent_runs() && !self.has_quirk(vm, Quirk::DeadAgent)).map(interfaces)
    }
}

/// Everything that the guest's kernel has, shuffled, so that a client can rely on nothing but MAC addresses.
fn interfaces(os: &Os) -> Vec<Value> {
    let fixed = |addresses: &[&str]| addresses.iter().filter_map(|address| address.parse().ok()).collect();
    let mut interfaces = vec![
        interface("lo", Some("00:00:00:00:00:00"), fixed(&["127.0.0.1/8", "::1/128", "169.254.116.108/32"])),
        interface("dummy0", Some("5e:1f:00:00:00:01"), Vec::new()),
        interface("teql0", None, Vec::new()),
    ];
    if os.kubelet.is_some() {
        interfaces.push(interface("flannel.1", Some("5e:1f:00:00:00:02"), fixed(&["10.244.1.0/32"])));
        interfaces.push(interface("cni0", Some("5e:1f:00:00:00:03"), fixed(&["10.244.1.1/24"])));
    }
    for link in &os.links {
        let mut addresses: Vec<IpNet> = fixed(&["fe80::be24:11ff:fe00:1/64"]);
        addresses.extend(
            link.addresses
                .iter()
                .copied()
                .chain(link.vips.iter().copied().filter(|vip| os.held_vips.contains(vip)).map(IpNet::from)),
        );
        interfaces.push(interface(&link.name, Some(&link.mac), addresses));
    }
    fastrand::shuffle(&mut interfaces);
    interfaces
}

fn interface(name: &str, mac: Option<&str>, mut addresses: Vec<IpNet>) -> Value {
    fastrand::shuffle(&mut addresses);
    let address = |net: &IpNet| {
        let family = if matches!(net.addr(), IpAddr::V4(_)) { "ipv4" } else { "ipv6" };
        json!({ "ip-address": net.addr(), "ip-address-type": family, "prefix": net.prefix_len() })
    };
    let addresses = (!addresses.is_empty()).then(|| Vec::from_iter(addresses.iter().map(address)));
    sparse(json!({ "name": name, "hardware-address": mac, "ip-addresses": addresses }))
}
