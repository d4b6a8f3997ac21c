//! Powering a guest on, and learning its address.

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::TcpStream;

use crate::lifecycle::Error;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::Blueprint;
use crate::mac::Mac;
use crate::proxmox::{ApiError, Vm};

const TALOS_PORT: u16 = 50000;

/// Powers the guest on if it is to run, and returns its address. With `awaits_talos`, its API has to open too.
pub async fn bring_up(op: &Operation, vm: &Vm, guest: &Blueprint, awaits_talos: bool) -> Result<Option<IpAddr>, Error> {
    let mut address = guest.static_address();
    if !guest.vm.started {
        return Ok(address);
    }
    op.step(format!("starting {vm}"));
    vm.start().await?;
    if guest.asks_agent() {
        address = Some(await_lease(op, vm, guest.vm.mac(guest.primary), None).await?);
    }
    if let Some(address) = address.filter(|_| awaits_talos) {
        let advice =
            "The VM's console says what Talos is doing. If it runs, check the route from here to its port 50000.";
        let wait = op.wait(format!("Talos on {vm} to open its API")).advising(advice);
        let silence = || not_yet(format!("nothing answers at {address} port {TALOS_PORT}"));
        wait.until(|_| async { answers(Some(address)).await.then_some(()).ok_or_else(silence) }).await?;
    }
    Ok(address)
}

/// Whether the Talos port is open. Nothing is sent, since we could not verify who listens.
pub async fn answers(address: Option<IpAddr>) -> bool {
    let Some(address) = address else { return false };
    matches!(tokio::time::timeout(Duration::from_secs(3), TcpStream::connect((address, TALOS_PORT))).await, Ok(Ok(_)))
}

/// Asks the guest agent once for the lease of the NIC with this MAC address, which may hold a `vip` too.
pub async fn leased_address(vm: &Vm, mac: Option<Mac>, vip: Option<IpAddr>) -> Result<Option<IpAddr>, ApiError> {
    let Some(mac) = mac else { return Ok(None) };
    Ok(vm.guest_addresses(mac).await?.into_iter().find(|address| address.is_ipv4() && Some(*address) != vip))
}

/// Asks until there is one.
pub async fn await_lease(op: &Operation, vm: &Vm, mac: Option<Mac>, vip: Option<IpAddr>) -> Result<IpAddr, Error> {
    let advice = "Check that a DHCP server answers on that network and that the guest runs the QEMU guest agent, or \
                  give the NIC an `address`. With `agent = false`, a VM that is no node does without one. The VM's \
                  console says what the guest is doing.";
    let wait = op.wait(format!("the guest agent of {vm} to report an address from DHCP")).advising(advice);
    wait.until(|_| async {
        match leased_address(vm, mac, vip).await {
            Ok(leased) => leased.ok_or_else(|| not_yet("the primary NIC has no IPv4 address")),
            Err(error) if error.is_forbidden() => Err(Setback::Final(error.into())),
            Err(error) => Err(not_yet(error)),
        }
    })
    .await
}
