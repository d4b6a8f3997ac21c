//! Making a VM exactly once, under an id that nobody else has.

use std::time::Duration;

use parking_lot::Mutex;

use super::create::exists_already;
use super::delete::destroy;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::{Marker, Notes, Stage, Token, VmSpec};
use crate::proxmox::{ApiError, ConfigEdit, Vm, VmId};

/// How often another process may take the free id from under us.
const MAX_RACES: u32 = 50;
/// How long another process may take from allocating a VM to starting it or giving it up.
const RIVALRY: Duration = Duration::from_secs(60);

/// Goes on with a VM that an earlier run began. The new token keeps the delete of a tainted instance, which may come
/// after this, away from it.
pub async fn resume(
    dc: &Datacenter,
    op: &Operation,
    unfinished: &OwnedVm,
    token: &Token,
    receipt: &Receipt,
) -> Result<OwnedVm, Error> {
    op.step(format!("resuming {}", unfinished.vm));
    receipt.set(Some((unfinished.vm.id, token.clone())));
    let take = |marker: &mut Marker| {
        if !marker.stage.is_finished() {
            marker.token = token.clone();
        }
    };
    let resumed = dc.index.update_marker(unfinished, take).await?;
    if resumed.marker.token == *token {
        return Ok(resumed);
    }
    receipt.set(None);
    Err(Error::refused(
        "Another apply has just made this VM",
        exists_already(&resumed, resumed.marker.cluster.is_some()),
    ))
}

/// The VM that another process has made in the place of one that we have just allocated, if ours has to give way.
///
/// Each process allocates first and then looks, so of two at least one sees the other. If both do, the lower id stays.
/// A rival with a higher id may have looked too early to see ours, so it is waited for until it goes or boots.
pub async fn rival(
    dc: &Datacenter,
    op: &Operation,
    own: &OwnedVm,
    is_rival: impl Fn(&OwnedVm) -> bool + Sync,
) -> Result<Option<OwnedVm>, Error> {
    let is_rival = |other: &OwnedVm| is_rival(other) || own.marker.drawn_twice(&other.marker).is_some();
    let find = |listing: &VmListing| listing.owned.values().find(|it| it.vm.id != own.vm.id && is_rival(it)).cloned();
    if own.marker.drawn.is_empty() {
        dc.index.catch_up().await?
    } else {
        dc.index.review().await?
    }
    if dc.index.cached(find).await?.is_none() {
        return Ok(None);
    }
    let look = async |waited: Waited| match find(&dc.index.reload().await?) {
        Some(it) if it.vm.id > own.vm.id && it.marker.stage == Stage::Allocated && waited.is_within(RIVALRY) => {
            Err(not_yet(format!("{} is being made too", it.vm)))
        }
        rival => Ok(rival),
    };
    op.wait("another apply to give way").until(|waited| look(waited)).await
}

/// Destroys a VM that has never been started, for the sake of its `rival`, and returns the error that says so.
pub async fn give_way(dc: &Datacenter, op: &Operation, own: &OwnedVm, rival: &OwnedVm, receipt: &Receipt) -> Error {
    if let Err(error) = destroy(dc, op, own, Duration::ZERO).await {
        return error;
    }
    receipt.set(None);
    let detail = format!(
        "Another apply is making {} ({}), which has the name or the address of {}, so this one has made no VM. Let \
         that apply end, then plan again.",
        rival.marker.hostname, rival.vm, own.marker.hostname
    );
    let name = |marker: &Marker| (marker.cluster.clone().map(|cluster| cluster.id), marker.hostname.clone());
    match own.marker.drawn_twice(&rival.marker).filter(|_| name(&rival.marker) != name(&own.marker)) {
        Some(drawn) => Error::taken(drawn.address, drawn.nic, detail),
        None => Error::refused("Two applies are at work", detail),
    }
}

#[derive(Clone, Copy)]
pub enum Making<'a> {
    Fresh(&'a ConfigEdit),
    /// A full copy of this VM, on its host.
    Copy(&'a Vm),
}

impl Making<'_> {
    async fn run(self, spec: &VmSpec, owned: &OwnedVm) -> Result<(), ApiError> {
        let (vm, notes) = (&owned.vm, Notes::new(&spec.notes, owned.marker.clone()).to_string());
        match self {
            Self::Fresh(config) => vm.create(&config.clone().with("description", notes), spec.pool.as_ref()).await,
            Self::Copy(source) => {
                let (name, storage) = (&spec.hardware.name, &spec.hardware.disk.storage);
                let result = source.copy_to(vm.id, (name, &notes), storage, spec.pool.as_ref()).await;
                if result.as_ref().is_err_and(ApiError::is_uncertain) {
                    source.outlast_copies().await?;
                }
                result
            }
        }
    }
}

/// Creates the VM, stopped, with its marker in place from the first moment.
pub async fn allocate(
    dc: &Datacenter,
    op: &Operation,
    spec: &VmSpec,
    making: Making<'_>,
    marker_for: impl Fn(VmId) -> Marker,
    receipt: &Receipt,
) -> Result<OwnedVm, Error> {
    let (host, step) = match making {
        Making::Fresh(_) => (&spec.host, format!("creating the VM on {}", spec.host)),
        Making::Copy(source) => (&source.host, format!("cloning {source}")),
    };
    op.step(step);
    // Proxmox would take a volume that is named after the VM for its own, and destroy it.
    dc.vm_ids.lock().await.extend(spec.hardware.attached.values().filter_map(|disk| disk.volume()?.owner()));
    let mut tries = 0;
    loop {
        let id = match spec.id {
            Some(id) => id,
            None => reserve_id(dc).await?,
        };
        let owned = OwnedVm { vm: dc.proxmox.vm(host.clone(), id), marker: marker_for(id) };
        receipt.set(Some((id, owned.marker.token.clone())));
        let make = async {
            // Neither a lost reply nor "already exists" says whose VM has the id. Only the marker does.
            Ok(match making.run(spec, &owned).await {
                Err(error) if !(is_in_doubt(&error) && came_to_be(&owned).await?) => Err(error),
                _ => Ok(()),
            })
        };
        let Err(error) = dc.index.admit(&owned, make).await? else { return Ok(owned) };
        receipt.set(None);
        dc.vm_ids.lock().await.remove(&id);
        tries += 1;
        if error.says("already exists") && spec.id.is_some() {
            let detail = format!("Another guest has the id {id}. Choose another, or leave `vm_id` out.");
            return Err(Error::about("vm_id", "VM id is taken", detail));
        }
        let lost_race = error.says("already exists") && tries < MAX_RACES;
        if !lost_race && !owned.vm.may_retry_creation(tries, &error).await {
            return Err(error.into());
        }
    }
}

/// A free id that nothing else in this process is after. Proxmox names the same one to all who ask until a VM has it, so
/// VMs that are made side by side take the ids that follow.
async fn reserve_id(dc: &Datacenter) -> Result<VmId, ApiError> {
    loop {
        let lowest = dc.proxmox.next_vm_id().await?;
        let id = {
            let mut reserved = dc.vm_ids.lock().await;
            let mut onward = (i64::from(lowest)..).map_while(|id| VmId::try_from(id).ok());
            onward.find(|id| reserved.insert(*id)).unwrap_or(lowest)
        };
        if id == lowest || !dc.proxmox.is_taken(id).await? {
            return Ok(id);
        }
    }
}

fn is_in_doubt(error: &ApiError) -> bool {
    error.is_uncertain() || error.says("already exists")
}

async fn came_to_be(OwnedVm { vm, marker }: &OwnedVm) -> Result<bool, ApiError> {
    let found = vm.settled_config().await?.and_then(|config| Notes::parse(config.description(), vm.id).marker);
    Ok(found.is_some_and(|found| found.token == marker.token))
}

/// The VM that a creation has touched so far. It is noted before Proxmox is asked, so that however the creation
/// ends, the state can point at whatever came of it.
#[derive(Default)]
pub struct Receipt(Mutex<Option<(VmId, Token)>>);

impl Receipt {
    fn set(&self, vm: Option<(VmId, Token)>) {
        *self.0.lock() = vm;
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_none()
    }

    /// The VM that may exist; `None` if nothing was made.
    pub fn into_vm(self) -> Option<(VmId, Token)> {
        self.0.into_inner()
    }
}
