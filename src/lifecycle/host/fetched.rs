//! The factory's images that we fetch for nodes, and delete once no node is as it was made from them.
//!
//! Proxmox keeps no note on a file. So the marker of each such node has a hash of the file's place, size and time, and
//! a file that no marker has ever named is someone else's.

use aws_lc_rs::digest::{SHA256, digest};
use url::Url;

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, ImageSpec};
use crate::proxmox::{HostName, VolumeId};

fn label((host, file): &(Option<HostName>, VolumeId), stamp: &str) -> String {
    let host = host.as_ref().map(ToString::to_string).unwrap_or_default();
    hex::encode(&digest(&SHA256, format!("{host}/{file}@{stamp}").as_bytes()).as_ref()[..6])
}

fn users<'a>(listing: &'a VmListing, label: &'a str) -> impl Iterator<Item = &'a OwnedVm> {
    listing.owned.values().filter(move |each| each.marker.image.as_deref() == Some(label))
}

impl Datacenter {
    /// Has a host fetch an image for a node, unless it has it.
    pub(super) async fn fetch_image(&self, host: &HostName, file: &VolumeId, url: &Url) -> Result<(), Error> {
        let place = self.place_of(host, file).await?;
        let wanted = self.images.wanted.get(place.0.clone());
        // From here on no other node's end takes it away.
        wanted.lock().await.entry(file.clone()).or_insert(Some(String::new()));
        let is_fetched = self.proxmox.download(host, file, url).await?;
        let label = label(&place, &self.proxmox.stamp(host, file).await?.unwrap_or_default());
        self.images.fetched.lock().extend(is_fetched.then(|| label.clone()));
        wanted.lock().await.entry(place.1).and_modify(|known| *known = known.as_ref().map(|_| label));
        Ok(())
    }

    /// What the marker of a guest that is made now says of its image.
    pub async fn image_label(&self, guest: &Blueprint) -> Result<Option<String>, Error> {
        let Some(image) = guest.talos() else { return Ok(None) };
        let (holder, file) = self.place_of(&guest.vm.host, &image.file()).await?;
        let wanted = self.images.wanted.get(holder).lock_owned().await;
        let Some(label) = wanted.get(&file).cloned().flatten() else { return Ok(None) };
        let is_fetched = self.images.fetched.lock().contains(&label);
        let is_ours = is_fetched || self.index.cached(|all| users(all, &label).next().is_some()).await?;
        Ok(is_ours.then_some(label))
    }

    /// Makes sure that a file which someone has named does not go with the nodes that it was fetched for.
    pub(super) async fn keep_image(&self, host: &HostName, file: &VolumeId) -> Result<(), Error> {
        let place = self.place_of(host, file).await?;
        if self.images.wanted.get(place.0.clone()).lock().await.insert(file.clone(), None) == Some(None) {
            return Ok(());
        }
        let Some(stamp) = self.proxmox.stamp(host, file).await? else { return Ok(()) };
        let label = label(&place, &stamp);
        for owned in self.index.cached(|listing| Vec::from_iter(users(listing, &label).cloned())).await? {
            self.index.update_marker(&owned, |marker| marker.image = None).await?;
        }
        Ok(())
    }

    /// Lets go of the image of a VM that was `known`, and has since been upgraded, moved or destroyed. A file that stays
    /// costs only room, so nothing fails for it.
    pub async fn release_image(&self, op: &Operation, owned: &OwnedVm, known: &Blueprint) {
        if let Err(error) = self.try_release(op, owned, known).await {
            tracing::warn!("{}: the image that it was made from stays: {error}", known.hostname);
        }
    }

    async fn try_release(&self, op: &Operation, owned: &OwnedVm, known: &Blueprint) -> Result<(), Error> {
        let (Some(own), Some(image), host) = (&owned.marker.image, known.talos(), &known.vm.host) else {
            return Ok(());
        };
        let holder = self.place_of(host, &image.file()).await?.0;
        let wanted = self.images.wanted.get(holder.clone()).lock_owned().await;
        let is_own = |each: &OwnedVm| each.marker.token == owned.marker.token;
        let is_used = |listing: &VmListing| !listing.unread.is_empty() || !users(listing, own).all(is_own);
        if !self.index.cached(is_used).await? {
            let content = ImageSpec::content(image.install);
            for (file, stamp) in self.proxmox.stamps(host, &image.storage, Some(content)).await? {
                let place = (holder.clone(), file);
                // Another process may have made a node of it since this one first looked.
                if label(&place, &stamp) == *own
                    && !wanted.contains_key(&place.1)
                    && !is_used(&self.index.reload().await?)
                {
                    self.discard_image(op, (host, &place.1), Some(&stamp)).await?;
                }
            }
        }
        match self.index.cached(|listing| users(listing, own).find(|each| is_own(each)).cloned()).await? {
            Some(living) => self.index.update_marker(&living, |marker| marker.image = None).await.map(drop),
            None => Ok(()),
        }
    }
}
