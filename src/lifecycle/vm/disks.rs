//! What Proxmox would refuse of a VM's disks, or do otherwise than it was asked.

use crate::lifecycle::datacenter::HostFacts;
use crate::lifecycle::spec::VmSpec;
use crate::lifecycle::{Finding, Subject};
use crate::proxmox::hardware::{Bus, Format, Hardware};

impl VmSpec {
    /// It may be made out of a VM that `has` some hardware already, or with a boot disk that it `imports`.
    pub(super) fn check_disks(&self, facts: &HostFacts, has: Option<&Hardware>, imports: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (serial, disk) in self.hardware.disks() {
            let was = has.and_then(|has| has.disks().find(|(own, _)| *own == serial)).map(|(_, was)| was);
            let mut refuse = |field, summary: &str, detail: String| {
                findings.push(Finding::error(Subject::Disk(serial.map(str::to_owned), field), summary, detail));
            };
            if was.is_none() && disk.size_gib == 0 {
                refuse("size_gib", "Number out of range", "A new disk needs at least 1 GiB.".to_owned());
            }
            if was.is_none() && disk.bus == Bus::Ide {
                let detail = "`ide` is only for a disk that a VM was found with. Use `virtio`, `scsi` or `sata`.";
                refuse("bus", "Not on this bus", detail.to_owned());
            }
            // A disk is converted before it grows, and one that is copied from an image grows too.
            let grows = was.map_or(imports && has.is_none() && serial.is_none(), |was| was.size_gib < disk.size_gib);
            if grows && disk.format == Some(Format::Vmdk) {
                let detail = "This disk has to grow to its `size_gib`, which Proxmox does only for `raw` and `qcow2`. Use \
                              one of those; a later apply can convert the disk.";
                refuse("format", "A vmdk cannot grow", detail.to_owned());
            }
            if let Some((format, storage)) = disk.format.zip(facts.storage(&disk.storage))
                && !storage.keeps(format)
            {
                let (name, kind) = (&storage.name, &storage.kind);
                let detail =
                    format!("Storage {name} is of type `{kind}`, which keeps no `{format}` disk. Leave `format` out.");
                refuse("format", "The storage lacks this format", detail);
            }
        }
        findings
    }
}
