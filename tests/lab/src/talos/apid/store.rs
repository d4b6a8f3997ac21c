//! What a node remembers of its COSI resources during one boot: their versions, and the changes that watches replay.
//!
//! Resources are derived from the world, so a change is found by comparing. A kind is compared whenever it is read, and
//! at every tick once it has been watched.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::resources::{Item, KINDS};
use crate::world::{World, unix_time};

/// A type of resource within a namespace, which need not be the one that has any.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub namespace: &'static str,
    pub kind: &'static str,
}

pub struct Stored {
    pub item: Item,
    pub version: u64,
    pub created: i64,
    pub updated: i64,
}

pub enum Change {
    Created(Arc<Stored>),
    Updated { old: Arc<Stored>, new: Arc<Stored> },
    Destroyed(Arc<Stored>),
}

impl Change {
    pub fn resource(&self) -> &Stored {
        match self {
            Self::Created(resource) | Self::Updated { new: resource, .. } | Self::Destroyed(resource) => resource,
        }
    }
}

#[derive(Default)]
pub struct Collection {
    /// By id.
    pub resources: BTreeMap<String, Arc<Stored>>,
    pub changes: Vec<Change>,
    pub is_watched: bool,
}

impl Collection {
    /// Makes these the resources, and records how they differ from the last ones.
    pub fn replace(&mut self, items: Vec<Item>) {
        let (mut before, now) = (std::mem::take(&mut self.resources), unix_time());
        for item in items {
            let stored = match before.remove(&item.id) {
                Some(old) if old.item == item => old,
                Some(old) => {
                    let version = item.version.max(old.version + 1);
                    let new = Arc::new(Stored { item, version, created: old.created, updated: now });
                    self.changes.push(Change::Updated { old, new: new.clone() });
                    new
                }
                None => {
                    let new = Arc::new(Stored { version: item.version, item, created: now, updated: now });
                    self.changes.push(Change::Created(new.clone()));
                    new
                }
            };
            self.resources.insert(stored.item.id.clone(), stored);
        }
        self.changes.extend(before.into_values().map(Change::Destroyed));
    }
}

#[derive(Default)]
pub struct Store(BTreeMap<Place, Collection>);

impl Store {
    pub(super) fn get(&self, place: Place) -> Option<&Collection> {
        self.0.get(&place)
    }
}

impl World {
    /// A node's resources in one place, brought up to date.
    pub(super) fn collection(&mut self, vm: u32, place: Place) -> Option<&mut Collection> {
        let os = self.os(vm)?;
        let kind = KINDS.iter().find(|kind| kind.name == place.kind && kind.namespace == place.namespace);
        let items = kind.map(|kind| (kind.items)(self, vm, os)).unwrap_or_default();
        let collection = self.os_mut(vm)?.store.0.entry(place).or_default();
        collection.replace(items);
        Some(collection)
    }

    pub fn advance_watches(&mut self, vm: u32) {
        let collections = self.os(vm).into_iter().flat_map(|os| &os.store.0);
        let watched = collections.filter(|(_, collection)| collection.is_watched);
        for place in Vec::from_iter(watched.map(|(&place, _)| place)) {
            self.collection(vm, place);
        }
    }
}
