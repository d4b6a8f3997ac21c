//! A node without `cluster`: it boots to maintenance mode on its address and keeps its seed, for people who configure
//! Talos by other means.

use super::image;
use super::model::NodeModel;
use super::parse::{check_hostname, check_routes};
use crate::lifecycle::spec::{Blueprint, Drive, NetworkSource, Origin};
use crate::resources::machine::complete_drive;
use crate::resources::machine::hardware::Machine;
use crate::resources::shared::seed;
use crate::resources::support::{Input, syntax};

impl NodeModel {
    /// Reads a model without `cluster`.
    pub(super) fn unclustered(&self, input: &mut Input<'_>) -> Option<Blueprint> {
        let configured = [
            ("labels", self.labels.iter().flatten().count() > 0),
            ("taints", self.taints.iter().flatten().count() > 0),
            ("drain", self.drain.is_value()),
            ("install_generation", self.install_generation.is_value()),
            ("patches", self.patches.iter().flatten().count() > 0),
        ];
        for (name, is_set) in configured {
            input.at(name).require(
                !is_set,
                "The node has no cluster",
                "has an effect only on a node with `cluster`; leave it out",
            );
        }

        let detail = "must be set on a node without `cluster`";
        input.at("talos_version").require(
            !self.talos_version.is_null() || self.may_lack_version(),
            "The node has no cluster",
            detail,
        )?;
        let image = input.optional(&self.talos_version, |input, version| {
            let image = image::parse(input, self)?;
            input.at("talos_version").checked(version, |_| image.build.version.check_supported()).map(|_| image)
        });
        let role = input.at("role").optional(&self.role, Input::parse);
        let (machine, seed) = (self.common.parse(input), seed::parse(input, &self.nocloud));
        let hostname = input.at("hostname").checked(&self.hostname, check_hostname);
        let nameservers = input.at("nameservers").each_with(&self.nameservers, syntax::ip);

        let (machine, image, seed, nameservers) = (machine?, image?, seed?, nameservers?);
        self.check_machine(input, &machine, role?, seed.as_ref())?;
        let detail = "would go into the seed that `nocloud` replaces. Set `nameservers` on that seed instead";
        input.at("nameservers").require(
            nameservers.is_empty() || seed.is_none(),
            "The name servers would not apply",
            detail,
        )?;
        let mut drive = seed.as_ref().map_or(self.has_found_drive(), |seed| seed.iso.is_none()).then(Drive::default);
        if let Some(drive) = &mut drive {
            complete_drive(input, drive, &machine.interfaces, seed.as_ref())?;
        }
        let Machine { vm, interfaces, primary } = machine;
        if let Some(image) = image.as_ref().filter(|_| !seed.as_ref().is_some_and(|seed| seed.has_network)) {
            let source = if drive.is_some() { NetworkSource::Drive } else { NetworkSource::Seed };
            let mut input = input.sparing(self.common.inheritance().into_keys().collect());
            for (index, nic) in interfaces.iter().enumerate() {
                check_routes(&mut input.at("network").index(index), nic, (source, &image.build.version))?;
            }
        }
        Some(Blueprint {
            hostname: hostname?,
            secure_boot: self.common.secure_boot.as_option()?,
            origin: image.map_or(Origin::FoundTalos, |image| Origin::Talos(Box::new(image))),
            cdrom: None,
            template: false,
            has_own_seed: seed.is_none() && !self.is_seedless(),
            vm,
            interfaces,
            primary,
            seed,
            drive,
            nameservers,
        })
    }
}
