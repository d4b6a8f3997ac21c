//! Finding the VM that a state holds, wherever it has moved, and telling it from another with its id.

use super::index::VmIndex;
use crate::lifecycle::Error;
use crate::lifecycle::spec::{Notes, Token, VmRef};
use crate::proxmox::{ApiError, Client, Guest, Vm, VmConfig};

/// What has become of a VM that a state holds.
pub enum Lookup {
    /// It is proven gone.
    Absent,
    /// It is gone, and its id belongs to another VM.
    Replaced,
    Present(Box<Found>),
}

pub struct Found {
    pub vm: Vm,
    pub guest: Guest,
    pub config: VmConfig,
    pub notes: Notes,
    /// What is in effect while part of `config` waits for a new QEMU process.
    before_restart: Option<VmConfig>,
}

impl Found {
    pub fn is_pending(&self) -> bool {
        self.before_restart.is_some()
    }

    pub fn in_effect(&self) -> &VmConfig {
        self.before_restart.as_ref().unwrap_or(&self.config)
    }
}

impl VmIndex {
    /// Finds a VM, and waits for it if it is still being made.
    pub async fn locate(&self, wanted: &VmRef) -> Result<Lookup, Error> {
        let guests = self.proxmox.guests().await?;
        self.locate_in(&self.proxmox, &guests, wanted, true).await
    }

    /// The same for a VM that has to be there.
    pub async fn require(&self, wanted: &VmRef) -> Result<Found, Error> {
        let Lookup::Present(found) = self.locate(wanted).await? else {
            let detail = format!("VM {} has gone since the plan was made. Plan again to rebuild it.", wanted.id);
            return Err(Error::refused("The VM is gone", detail));
        };
        Ok(*found)
    }

    /// The same, and whether it runs.
    pub async fn require_with_power(&self, wanted: &VmRef) -> Result<(Found, bool), Error> {
        if let Some(seen) = self.where_it_was(wanted).await? {
            return Ok(seen);
        }
        let found = self.require(wanted).await?;
        let is_running = found.vm.is_running().await?;
        Ok((found, is_running))
    }

    /// Asks the host that last had a VM beside the listing, and not after it. `None` unless both still have it there.
    async fn where_it_was(&self, wanted: &VmRef) -> Result<Option<(Found, bool)>, Error> {
        let Some(host) = self.last_host(wanted.id).filter(|host| !self.is_lost(host)) else { return Ok(None) };
        let is_there = |guest: &Guest| guest.id == wanted.id && guest.is_vm() && guest.host == host;
        // A listing that names another host ends the wait for this one, which may be dead.
        let listed = async { self.proxmox.guests().await.map_err(Some)?.into_iter().find(is_there).ok_or(None) };
        let vm = self.proxmox.vm(host.clone(), wanted.id);
        let asked = async { Ok(tokio::try_join!(vm.config_and_pending(), vm.is_running())) };
        match tokio::try_join!(listed, asked) {
            Ok((guest, Ok((Some(read), is_running)))) => {
                Ok(match recognize(vm.seen_with(&read.0), guest, read, wanted) {
                    Ok(Lookup::Present(found)) => Some((*found, is_running)),
                    _ => None,
                })
            }
            Err(Some(error)) | Ok((_, Err(error))) if !ApiError::is_vm_elsewhere(&error) => Err(Error::Proxmox(error)),
            _ => Ok(None),
        }
    }

    /// Finds a VM by a listing. That listing hides what we may not audit, so it never proves absence by itself.
    pub async fn locate_in(
        &self,
        proxmox: &Client,
        guests: &[Guest],
        wanted: &VmRef,
        wait: bool,
    ) -> Result<Lookup, Error> {
        let id = wanted.id;
        let out_of_sight = async |why: String| match proxmox.is_taken(id).await? {
            true => Err(Error::refused(format!("VM {id} is out of sight"), why)),
            false => Ok(Lookup::Absent),
        };
        let Some(guest) = guests.iter().find(|guest| guest.id == id) else {
            let principal = proxmox.principal();
            return out_of_sight(format!("VM {id} exists, but {principal} lacks the privilege VM.Audit on /vms/{id}."))
                .await;
        };
        if !guest.is_vm() {
            return Ok(Lookup::Replaced);
        }
        if self.is_lost(&guest.host)
            && proxmox.hosts().await?.iter().all(|host| host.name != guest.host || host.is_offline())
        {
            return Ok(Lookup::Absent);
        }
        let vm = proxmox.vm(guest.host.clone(), id);
        let mut read = vm.config_and_pending().await?;
        if wait && read.as_ref().is_some_and(|(config, _)| config.get("lock") == Some("create")) {
            vm.settled_config().await?;
            read = vm.config_and_pending().await?;
        }
        match read {
            Some(read) => recognize(vm, guest.clone(), read, wanted),
            None => out_of_sight(format!("VM {id} has just left {}. Try again.", guest.host)).await,
        }
    }
}

fn recognize(
    vm: Vm,
    guest: Guest,
    (config, before_restart): (VmConfig, Option<VmConfig>),
    wanted: &VmRef,
) -> Result<Lookup, Error> {
    let notes = Notes::parse(config.description(), vm.id);
    if notes.unreadable || config.get("lock") == Some("create") {
        let detail = format!(
            "The marker in the notes of {vm} cannot be read: the VM is still being made, the marker was edited, or a \
             later release of this provider wrote it. Try again, remove the marker's line, or upgrade the provider."
        );
        return Err(Error::refused("Unreadable marker", detail));
    }
    let is_ours = match &notes.marker {
        Some(marker) => marker.token == wanted.token,
        // People overwrite notes. Taking the VM for gone would build a twin on its address.
        None => {
            wanted.mac.is_some_and(|mac| config.has_mac(mac))
                || Token::of_found(&config).as_ref() == Some(&wanted.token)
        }
    };
    Ok(match is_ours {
        true => Lookup::Present(Box::new(Found { vm, guest, config, notes, before_restart })),
        false => Lookup::Replaced,
    })
}
