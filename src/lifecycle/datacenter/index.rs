//! The VMs that carry a marker, whichever state holds them. This is how a node finds its siblings.

use std::collections::BTreeSet;
use std::time::Instant;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::listing::{OwnedVm, Reading, VmListing};
use crate::lifecycle::Error;
use crate::lifecycle::spec::{ClusterSpec, Marker, Notes};
use crate::pace::Pace;
use crate::proxmox::{ApiError, Client, ConfigEdit, Guest, HostName, Vm, VmConfig, VmId};

pub struct VmIndex {
    pub(super) proxmox: Client,
    lost_hosts: BTreeSet<HostName>,
    listing: Mutex<VmListing>,
    loaded: OnceCell<()>,
    /// The VMs that this process is having Proxmox make right now.
    expected: Mutex<BTreeSet<VmId>>,
    /// Those that it has made, and that are still there.
    made: Mutex<BTreeSet<VmId>>,
    /// When the latest look at all the others began.
    reviewed: tokio::sync::Mutex<Option<Instant>>,
    /// A reload excludes our own writes, or it could put an old reading back over a new one.
    writes: tokio::sync::RwLock<()>,
}

impl VmIndex {
    pub fn new(proxmox: Client, lost_hosts: BTreeSet<HostName>) -> Self {
        let (listing, loaded, expected, made, reviewed, writes) = Default::default();
        Self { proxmox, lost_hosts, listing, loaded, expected, made, reviewed, writes }
    }

    /// Looks at the listing that this process took first and has kept up with its own writes.
    pub async fn cached<T>(&self, look: impl FnOnce(&VmListing) -> T) -> Result<T, Error> {
        self.load().await?;
        Ok(look(&self.listing.lock()))
    }

    async fn load(&self) -> Result<(), Error> {
        self.loaded.get_or_try_init(|| async { self.read_all(&|_| false).await.map(drop) }).await.copied()
    }

    /// A copy of that, or with `is_fresh` a new reading.
    pub async fn listing(&self, is_fresh: bool) -> Result<VmListing, Error> {
        if is_fresh { self.reload().await } else { self.cached(Clone::clone).await }
    }

    pub async fn is_bootstrapped(&self, cluster: &ClusterSpec) -> Result<bool, Error> {
        self.cached(|listing| listing.is_bootstrapped(&cluster.id())).await
    }

    pub async fn reload(&self) -> Result<VmListing, Error> {
        self.reload_but(|_| false).await
    }

    /// The same without reading the VMs whose markers are known to be `unchanged`, and that are where they were.
    pub async fn reload_but(&self, unchanged: impl Fn(&Marker) -> bool + Sync) -> Result<VmListing, Error> {
        let listing = self.read_all(&unchanged).await?;
        let _ = self.loaded.set(());
        Ok(listing)
    }

    async fn read_all(&self, unchanged: &(dyn Fn(&Marker) -> bool + Sync)) -> Result<VmListing, Error> {
        let _alone = self.writes.write().await;
        let (guests, hosts) = tokio::try_join!(self.proxmox.guests(), self.proxmox.hosts())?;
        let offline = |guest: &Guest| hosts.iter().any(|host| host.name == guest.host && host.is_offline());
        let mut listing = VmListing { serial: self.listing.lock().serial + 1, ..VmListing::default() };
        let mut readings = Vec::new();
        for guest in guests.iter().filter(|guest| guest.is_vm()) {
            let before = self.listing.lock();
            let is_unchanged =
                |known: &&OwnedVm| known.vm.host == guest.host && !offline(guest) && unchanged(&known.marker);
            let footprint = || before.footprints.get(&guest.id).map(|taken| (guest.id, taken.clone()));
            if let Some(known) = before.unmarked.get(&guest.id).filter(|known| known.vm.host == guest.host) {
                listing.unmarked.insert(guest.id, known.clone());
                listing.footprints.extend(footprint());
            } else if let Some(known) = before.owned.get(&guest.id).filter(is_unchanged) {
                listing.enter(known.clone());
                listing.footprints.extend(footprint());
            } else if !offline(guest) {
                readings.push(self.read(guest));
            } else if !self.lost_hosts.contains(&guest.host) {
                listing.unread.insert(guest.id);
            }
        }
        for (vm, reading) in try_join_all(readings).await? {
            listing.record(vm, reading);
        }
        self.listing.lock().clone_from(&listing);
        Ok(listing)
    }

    /// Reads only the VMs that others have made since the listing was taken.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let guests = self.proxmox.guests().await?;
        let is_known = |id| self.expected.lock().contains(&id) || self.listing.lock().has(id);
        let is_new = |guest: &&Guest| guest.is_vm() && !self.lost_hosts.contains(&guest.host) && !is_known(guest.id);
        let _shared = self.writes.read().await;
        for (vm, reading) in
            try_join_all(Vec::from_iter(guests.iter().filter(is_new).map(|guest| self.read(guest)))).await?
        {
            if !is_known(vm.id) {
                self.listing.lock().record(vm, reading);
            }
        }
        Ok(())
    }

    /// Reads every VM that this process has not made, since another may have put a new one under an id that we know. Those
    /// who ask at the same time share one reading.
    pub async fn review(&self) -> Result<(), Error> {
        let asked = Instant::now();
        let mut reviewed = self.reviewed.lock().await;
        if reviewed.is_some_and(|began| began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let guests = self.proxmox.guests().await?;
        let is_own = |id| self.expected.lock().contains(&id) || self.made.lock().contains(&id);
        let others = guests.iter().filter(|guest| guest.is_vm() && !self.is_lost(&guest.host) && !is_own(guest.id));
        let before = self.listing.lock().owned.clone();
        let readings = try_join_all(Vec::from_iter(others.map(|guest| self.read(guest)))).await?;
        let _shared = self.writes.read().await;
        let mut listing = self.listing.lock();
        for (vm, reading) in readings {
            // What this process has written meanwhile is newer.
            let [then, now] = [&before, &listing.owned].map(|all| all.get(&vm.id).map(|owned| &owned.marker));
            if then == now && !is_own(vm.id) {
                listing.record(vm, reading);
            }
        }
        *reviewed = Some(began);
        Ok(())
    }

    /// Where a VM of ours was when this process last read or wrote its marker.
    pub(super) fn last_host(&self, id: VmId) -> Option<HostName> {
        self.listing.lock().owned.get(&id).map(|owned| owned.vm.host.clone())
    }

    /// Whether the guests of a host count as gone while it is offline.
    pub fn is_lost(&self, host: &HostName) -> bool {
        self.lost_hosts.contains(host)
    }

    async fn read(&self, guest: &Guest) -> Result<(Vm, Reading), ApiError> {
        let vm = self.proxmox.vm(guest.host.clone(), guest.id);
        let reading = match vm.settled_config().await {
            Ok(Some(config)) => Reading::Config(config),
            // It has moved since the listing, or gone.
            Ok(None) if self.proxmox.is_taken(vm.id).await? => Reading::Unreadable,
            Ok(None) => Reading::Gone,
            Err(error) if error.is_undelivered() || error.is_forbidden() => Reading::Unreadable,
            Err(error) => return Err(error),
        };
        Ok((vm, reading))
    }

    pub async fn update_marker(
        &self,
        owned: &OwnedVm,
        change: impl Fn(&mut Marker) + Send + Sync,
    ) -> Result<OwnedVm, Error> {
        let edit = |marker: &mut Marker, _: &VmConfig| {
            change(marker);
            ConfigEdit::default()
        };
        self.rewrite(owned, None, &edit).await
    }

    /// The same, unless it is known to say that already.
    pub async fn record(&self, owned: &OwnedVm, change: impl Fn(&mut Marker) + Send + Sync) -> Result<OwnedVm, Error> {
        let mut changed = owned.marker.clone();
        change(&mut changed);
        if changed == owned.marker { Ok(owned.clone()) } else { self.update_marker(owned, change).await }
    }

    /// Changes a VM's marker, and in the same write the `text` of its notes and whatever `change` returns. A marker that
    /// someone erased is put back as we last knew it.
    pub async fn rewrite(
        &self,
        owned: &OwnedVm,
        text: Option<&str>,
        change: &(dyn Fn(&mut Marker, &VmConfig) -> ConfigEdit + Sync),
    ) -> Result<OwnedVm, Error> {
        let (OwnedVm { vm, marker: known }, pace) = (owned, Pace::start());
        let mut written: Option<Marker> = None;
        loop {
            // A backup is waited out without this, which would hold up every other node.
            let shared = self.writes.read().await;
            let mut obstacle = None;
            vm.edit(|live| {
                let found = Notes::parse(live.description(), vm.id);
                // Whoever came while it was erased found no watcher to tell.
                let mut marker = found.marker.clone().unwrap_or_else(|| known.clone().unwatched());
                // After a lost reply the token may already be the one that `change` gave it.
                let is_ours = [Some(known), written.as_ref()].into_iter().flatten().any(|it| it.token == marker.token);
                if found.unreadable || !is_ours {
                    written = None;
                    return ConfigEdit::default();
                }
                let edit = change(&mut marker, live);
                let notes = Notes::new(text.unwrap_or(&found.text), marker);
                written.clone_from(&notes.marker);
                let edit = if notes == found { edit } else { edit.with("description", notes) };
                obstacle = Obstacle::to(&edit, live);
                if obstacle.is_some() { ConfigEdit::default() } else { edit }
            })
            .await?;
            let (summary, detail) = match (obstacle, &written) {
                (Some(Obstacle::Lock), _) => {
                    drop(shared);
                    pace.pause().await;
                    continue;
                }
                (Some(Obstacle::Length), _) => (
                    "The notes are too long",
                    format!("The notes of {vm} leave no room for our marker. Shorten them in Proxmox."),
                ),
                (None, None) => (
                    "The VM is no longer ours",
                    format!(
                        "The marker of {vm} has changed under us: another apply may be running. Let it end, then apply again."
                    ),
                ),
                (None, Some(marker)) => {
                    let owned = OwnedVm { vm: vm.clone(), marker: marker.clone() };
                    self.listing.lock().enter(owned.clone());
                    return Ok(owned);
                }
            };
            return Err(Error::refused(summary, detail));
        }
    }

    /// Has Proxmox `make` a VM, and enters it if that says that it came to be.
    pub async fn admit(
        &self,
        owned: &OwnedVm,
        make: impl Future<Output = Result<Result<(), ApiError>, Error>>,
    ) -> Result<Result<(), ApiError>, Error> {
        self.expected.lock().insert(owned.vm.id);
        let made = make.await;
        if matches!(made, Ok(Ok(()))) {
            let _shared = self.writes.read().await;
            self.listing.lock().forget(owned.vm.id);
            self.listing.lock().enter(owned.clone());
            self.made.lock().insert(owned.vm.id);
        }
        self.expected.lock().remove(&owned.vm.id);
        made
    }

    /// Forgets a VM that we have just destroyed, unless its id has already gone to the next.
    pub async fn remove(&self, owned: &OwnedVm) {
        let _shared = self.writes.read().await;
        let mut listing = self.listing.lock();
        if listing.owned.get(&owned.vm.id).is_none_or(|entry| entry.marker.token == owned.marker.token) {
            listing.forget(owned.vm.id);
            self.made.lock().remove(&owned.vm.id);
        }
    }
}

/// Why Proxmox would refuse a write.
enum Obstacle {
    Lock,
    Length,
}

impl Obstacle {
    fn to(edit: &ConfigEdit, live: &VmConfig) -> Option<Self> {
        match edit.set.get("description") {
            Some(notes) if notes.chars().count() > Notes::MAX => Some(Self::Length),
            _ => (!edit.is_empty() && live.passing_lock().is_some()).then_some(Self::Lock),
        }
    }
}
