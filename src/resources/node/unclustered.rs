//! A node without `cluster`: it boots to maintenance mode on its address and keeps its seed, for people who configure
//! Talos by other means.

use std::sync::Arc;

use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::image;
use super::model::NodeModel;
use super::parse::check_hostname;
use crate::lifecycle::spec::{Blueprint, Drive, Origin};
use crate::lifecycle::vm::{Discovered, Restarts};
use crate::plugin::{Plan, Report};
use crate::resources::machine::hardware::{HardwareModel, Machine};
use crate::resources::machine::{MachineModel, Outputs, apply, complete_drive, plan, takeover};
use crate::resources::shared::seed;
use crate::resources::support::timeouts::TimeoutsModel;
use crate::resources::support::{Choices, Context, Fate, Input, syntax};

impl MachineModel for NodeModel {
    fn found(found: &Discovered) -> Result<Self, &'static str> {
        if found.template {
            Err("It is a template. Take it over as a `talos_proxmox_vm`.")
        } else {
            Ok(Self::discovered(found))
        }
    }

    fn hardware(&self) -> &HardwareModel {
        &self.hardware
    }

    fn hardware_mut(&mut self) -> &mut HardwareModel {
        &mut self.hardware
    }

    fn timeouts(&self) -> &Value<TimeoutsModel> {
        &self.timeouts
    }

    fn outputs(&self) -> Outputs {
        let Self { address, creation_id, change, drift, .. } = self.clone();
        Outputs { address, creation_id, change, drift }
    }

    fn set_outputs(&mut self, outputs: Outputs) {
        Outputs { address: self.address, creation_id: self.creation_id, change: self.change, drift: self.drift } =
            outputs;
    }

    fn make_choices(&mut self, choices: &mut Choices<'_>) {
        self.choose(choices);
    }

    fn leave_choices(&mut self) {
        self.defer_choices();
    }

    fn guest(&self, input: &mut Input<'_>) -> Option<Blueprint> {
        let configured = [
            ("labels", self.labels.iter().flatten().count() > 0),
            ("taints", self.taints.iter().flatten().count() > 0),
            ("patches", self.patches.iter().flatten().count() > 0),
        ];
        for (name, is_set) in configured {
            input.at(name).require(
                !is_set,
                "The node has no cluster",
                "goes into a machine config, which only a node with `cluster` gets; leave it out",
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
        let (machine, seed) = (self.hardware.parse(input), seed::parse(input, &self.nocloud));
        let hostname = input.at("hostname").checked(&self.hostname, check_hostname);
        let nameservers = input.at("nameservers").list(&self.nameservers, |input, ip| input.parse_with(ip, syntax::ip));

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
        Some(Blueprint {
            hostname: hostname?,
            secure_boot: self.hardware.secure_boot.as_option()?,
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

pub struct Unclustered {
    context: Arc<Context>,
    restarts: Restarts,
}

impl Unclustered {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, restarts: Restarts::default() }
    }

    fn filled(&self, mut config: NodeModel, prior: Option<&NodeModel>) -> NodeModel {
        config.fill(prior, self.context.factory());
        config
    }
}

impl Unclustered {
    pub async fn validate(&self, diags: &mut Diagnostics, config: NodeModel) {
        plan::dry_run(diags, None, &self.filled(config, None), None, true).await;
    }

    pub async fn plan_create(&self, diags: &mut Diagnostics, config: NodeModel, fate: Option<Fate>) -> NodeModel {
        let source = image::source(&mut Input::state(&mut Diagnostics::default()), &config.image);
        if let Some((implied, install)) =
            source.and_then(|source| source.install()).zip(config.install.as_deref_option())
        {
            let detail = format!("is {install}, but `image` is not of that kind; leave `install` out");
            Input::configuration(diags).at("install").require(implied.as_str() == install, "Conflicting image", detail);
        }
        plan::create(diags, &self.context, self.filled(config, None), fate).await
    }

    pub async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: NodeModel,
        config: NodeModel,
    ) -> Option<Plan<NodeModel>> {
        let model = self.filled(config, Some(&prior));
        if model
            .installer_image
            .as_ref_option()
            .zip(prior.installer_image.as_ref_option())
            .is_some_and(|(is, was)| is != was)
        {
            let detail = format!(
                "{} has no `cluster`, so the provider holds no credentials for it and it keeps the Talos that it runs. \
                 Upgrade it to the new `installer_image` by your own means, or rebuild it with `-replace`.",
                model.hostname.clone().unwrap_or_default()
            );
            diags.warn(AttributePath::new("talos_version"), "The node is not upgraded", detail);
        }
        plan::update(diags, &self.context, &prior, model, Vec::new()).await
    }

    pub fn plan_destroy(&self, diags: &mut Diagnostics, prior: NodeModel) {
        plan::destroy(diags, &self.context, &prior);
    }

    pub async fn create(&self, diags: &mut Diagnostics, config: NodeModel) -> Option<NodeModel> {
        apply::create(diags, &self.context, self.filled(config, None), &[]).await
    }

    pub async fn read(&self, diags: &mut Diagnostics, state: NodeModel) -> Option<Value<NodeModel>> {
        apply::refresh(diags, &self.context, state).await
    }

    pub async fn update(
        &self,
        diags: &mut Diagnostics,
        prior: NodeModel,
        planned: NodeModel,
        config: NodeModel,
    ) -> Option<NodeModel> {
        apply::update(
            diags,
            &self.context,
            &self.restarts,
            &prior,
            planned.outputs(),
            self.filled(config, Some(&prior)),
        )
        .await
    }

    pub async fn delete(&self, diags: &mut Diagnostics, prior: NodeModel) -> Option<()> {
        apply::delete(diags, &self.context, &prior).await
    }

    pub async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<NodeModel> {
        takeover::import(diags, &self.context, id).await
    }
}
