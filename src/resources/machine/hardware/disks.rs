//! `disk` and `data_disks`.

use serde::{Deserialize, Serialize};

use super::parse::extra_options;
use super::record::{Note, note_extra};
use crate::proxmox::hardware::{Bus, Disk};
use crate::resources::support::{Flag, Input, Number, Text, TextMap, Unset, maybe_text, text};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskModel {
    pub storage: Text,
    pub size_gib: Number,
    pub bus: Text,
    pub slot: Number,
    pub format: Text,
    pub cache: Text,
    pub discard: Flag,
    pub ssd: Flag,
    pub iothread: Flag,
    pub extra: TextMap,
    /// Follows from the inheritance.
    #[serde(skip)]
    pub keeps_serial: bool,
}

impl DiskModel {
    pub fn fill(&mut self, prior: Option<&Self>) {
        if let Some(prior) = prior {
            self.storage.inherit(&prior.storage);
            self.slot.inherit(&prior.slot);
        }
        self.bus.default_to("virtio");
        self.discard.default_to(true);
        self.ssd.default_to(false);
        self.iothread.inherit(&self.bus.as_deref().map(|bus| bus != "sata"));
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<Disk> {
        let storage = input.at("storage").parse(&self.storage);
        let size_gib = input.at("size_gib").number(&self.size_gib, 1..=1 << 20);
        let format = input.at("format").optional(&self.format, Input::parse);
        let cache = input.at("cache").optional(&self.cache, Input::parse);
        let extra = extra_options(&mut input.at("extra"), &self.extra, Disk::MODELLED);
        let bus: Bus = input.at("bus").parse(&self.bus)?;
        let slot = input.at("slot").number(&self.slot, 0..=bus.last_slot().into());
        let (ssd, iothread) = (self.ssd.as_option()?, self.iothread.as_option()?);
        input.at("ssd").require(!ssd || bus != Bus::Virtio, "Not on this bus", "needs `bus` to be `scsi` or `sata`")?;
        input.at("iothread").require(
            !iothread || bus != Bus::Sata,
            "Not on this bus",
            "needs `bus` to be `virtio` or `scsi`",
        )?;
        let discard = self.discard.as_option()?;
        Some(Disk {
            storage: storage?,
            size_gib: size_gib?,
            bus,
            slot: slot?,
            format: format?,
            cache: cache?,
            discard,
            ssd,
            iothread,
            extra: extra?,
            keeps_serial: self.keeps_serial,
        })
    }

    pub fn record(&mut self, known: &Disk, seen: &Disk) {
        self.storage.note(&known.storage, &seen.storage, text);
        self.size_gib = i64::from(seen.size_gib).into();
        (self.format, self.cache) = (maybe_text(seen.format), maybe_text(seen.cache));
        (self.discard, self.ssd, self.iothread) = (seen.discard.into(), seen.ssd.into(), seen.iothread.into());
        note_extra(&mut self.extra, &known.extra, &seen.extra);
    }
}
