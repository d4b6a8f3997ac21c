//! `disk` and `data_disks`.

use serde::{Deserialize, Serialize, Serializer};
use tf_provider::value::Value;

use super::parse::extra_options;
use super::record::{Note, note_extra};
use crate::proxmox::hardware::{Attachment, Bus, Disk, DriveOptions};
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
    /// Only a data disk has it.
    #[serde(default)]
    pub volume: Text,
    /// Follows from the inheritance.
    #[serde(skip)]
    pub keeps_serial: bool,
}

impl DiskModel {
    pub fn fill(&mut self, prior: Option<&Self>) {
        if let Some(prior) = prior {
            if !self.volume.is_value() {
                self.storage.inherit(&prior.storage);
            }
            self.slot.inherit(&prior.slot);
        }
        self.bus.default_to("virtio");
        self.discard.default_to(true);
        self.ssd.default_to(false);
        self.iothread.inherit(&self.bus.as_deref().map(|bus| !bus.parse().is_ok_and(Bus::is_emulated)));
    }

    pub fn serialize_boot_disk<S: Serializer>(disk: &Value<Self>, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct BootDisk {
            storage: Text,
            size_gib: Number,
            bus: Text,
            slot: Number,
            format: Text,
            cache: Text,
            discard: Flag,
            ssd: Flag,
            iothread: Flag,
            extra: TextMap,
        }
        let boot_disk =
            |Self {
                 storage,
                 size_gib,
                 bus,
                 slot,
                 format,
                 cache,
                 discard,
                 ssd,
                 iothread,
                 extra,
                 volume: _,
                 keeps_serial: _,
             }| { BootDisk { storage, size_gib, bus, slot, format, cache, discard, ssd, iothread, extra } };
        disk.clone().map(boot_disk).serialize(serializer)
    }

    /// Reads one without `volume`. A disk that was found may have less than 1 GiB.
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Disk> {
        let storage = input.at("storage").parse(&self.storage);
        let size_gib = input.at("size_gib").number(&self.size_gib, 0..=1 << 20);
        let format = input.at("format").optional(&self.format, Input::parse);
        let (bus, slot, options) = self.drive(input)?;
        Some(Disk { storage: storage?, size_gib: size_gib?, bus, slot, format: format?, options })
    }

    /// Reads a data disk.
    pub fn parse_either(&self, input: &mut Input<'_>) -> Option<DataDisk> {
        let Some(backing) = input.at("volume").optional(&self.volume, Input::parse)? else {
            return self.parse(input).map(DataDisk::Own);
        };
        let own = [
            ("storage", self.storage.is_value()),
            ("size_gib", self.size_gib.is_value()),
            ("format", self.format.is_value()),
        ];
        let detail = "is set beside `volume`, which is attached as it is; leave it out";
        let verdicts = own.map(|(name, is_set)| input.at(name).require(!is_set, "Conflicting disk", detail));
        let (bus, slot, options) = self.drive(input)?;
        verdicts
            .into_iter()
            .collect::<Option<()>>()
            .map(|()| DataDisk::Attached(Attachment { backing, bus, slot, options }))
    }

    fn drive(&self, input: &mut Input<'_>) -> Option<(Bus, u8, DriveOptions)> {
        let cache = input.at("cache").optional(&self.cache, Input::parse);
        let extra = extra_options(&mut input.at("extra"), &self.extra, Disk::MODELLED);
        let bus: Bus = input.at("bus").parse(&self.bus)?;
        let slot = input.at("slot").number(&self.slot, 0..=bus.last_slot().into());
        let (discard, ssd, iothread) = (self.discard.as_option()?, self.ssd.as_option()?, self.iothread.as_option()?);
        input.at("ssd").require(!ssd || bus != Bus::Virtio, "Not on this bus", "needs `bus` to be `scsi` or `sata`")?;
        input.at("iothread").require(
            !iothread || !bus.is_emulated(),
            "Not on this bus",
            "needs `bus` to be `virtio` or `scsi`",
        )?;
        Some((
            bus,
            slot?,
            DriveOptions { cache: cache?, discard, ssd, iothread, extra: extra?, keeps_serial: self.keeps_serial },
        ))
    }

    /// Where a disk is, and nothing more.
    pub fn place_of(disk: &Disk) -> Self {
        Self { storage: text(&disk.storage), bus: text(disk.bus), slot: i64::from(disk.slot).into(), ..Self::default() }
    }

    pub fn of_attachment(disk: &Attachment) -> Self {
        let mut model = Self {
            volume: text(&disk.backing),
            bus: text(disk.bus),
            slot: i64::from(disk.slot).into(),
            ..Self::default()
        };
        model.record_options(&disk.options, &disk.options);
        model
    }

    pub fn record(&mut self, known: &Disk, seen: &Disk) {
        self.storage.note(&known.storage, &seen.storage, text);
        (self.size_gib, self.format) = (i64::from(seen.size_gib).into(), maybe_text(seen.format));
        self.record_options(&known.options, &seen.options);
    }

    pub fn record_options(&mut self, known: &DriveOptions, seen: &DriveOptions) {
        self.cache = maybe_text(seen.cache);
        (self.discard, self.ssd, self.iothread) = (seen.discard.into(), seen.ssd.into(), seen.iothread.into());
        note_extra(&mut self.extra, &known.extra, &seen.extra);
    }
}

/// One entry of `data_disks`.
pub enum DataDisk {
    Own(Disk),
    Attached(Attachment),
}
