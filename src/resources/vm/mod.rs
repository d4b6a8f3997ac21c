//! `talos_proxmox_vm`.

mod cloud_init;
mod model;

use std::sync::Arc;

use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use self::model::VmModel;
use crate::lifecycle::Subject;
use crate::lifecycle::decide::diff::other_origin;
use crate::lifecycle::node::Deletion;
use crate::lifecycle::vm::discover;
use crate::plugin::{Key, Plan, Private, Resource};
use crate::proxmox::VmId;
use crate::resources::machine::hardware::Inherited;
use crate::resources::machine::{MachineModel, apply, is_settled, plan, takeover};
use crate::resources::support::{Context, Fate, Unset, outcome};

pub struct VmResource(pub Arc<Context>);

impl VmResource {
    async fn plan_new(&self, diags: &mut Diagnostics, config: VmModel, fate: Option<Fate>) -> VmModel {
        let is_clone = !config.clone.is_null();
        self.dry_run_clone(diags, &config).await;
        plan::create(diags, &self.0, outline(config), fate).await.planned(is_clone)
    }

    /// Checks a clone against its source as that is now, if it is there yet.
    async fn dry_run_clone(&self, diags: &mut Diagnostics, config: &VmModel) -> Option<()> {
        let (id, dc) = (source_id(config)?, self.0.datacenter_if_known(diags)?);
        let source = discover(dc, id, Subject::Setting("clone"))
            .await
            .map_err(|error| outcome::report_unchecked(diags, error))
            .ok()?;
        let model = config.clone().filled(VmModel::inherited_from(&source), None);
        let guest = plan::dry_run(diags, &self.0, Some(dc), &model, (Some(&source.vm), true)).await?.guest;
        outcome::report(diags, guest.conflicts_with(&source));
        let disk = &source.vm.hardware.disk;
        if !source.boots_from_disk
            && model.common.guesses_boot_disk()
            && guest.vm.hardware.disk.size_gib != disk.size_gib
        {
            outcome::report(diags, [plan::unclear_boot_disk(format_args!("VM {id}"), &disk.key())]);
        }
        Some(())
    }
}

fn source_id(model: &VmModel) -> Option<VmId> {
    model.clone.as_option()?.try_into().ok()
}

/// A configuration as far as it can be filled in before a clone's source is read.
fn outline(mut config: VmModel) -> VmModel {
    if config.clone.is_null() {
        return config.filled(Inherited::new(), None);
    }
    config.template.default_to(false);
    config.common.started.inherit(&config.template.map(|template| !template));
    config.common.await_inheritance();
    config.filled(Inherited::new(), None)
}

impl Resource for VmResource {
    type Model = VmModel;

    const IDENTITY: &'static [Key<VmModel>] = &[takeover::identity()];

    fn schema(&self) -> Schema {
        model::resource()
    }

    fn private(model: &mut VmModel) -> Option<&mut dyn Private> {
        Some(&mut model.common.outputs.memo)
    }

    async fn validate(&self, diags: &mut Diagnostics, mut config: VmModel) {
        // An imported VM inherits too, and only the plan knows whether this is one.
        config.common.await_inheritance();
        plan::validate(diags, &self.0, &outline(config)).await;
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: VmModel) -> VmModel {
        self.plan_new(diags, config, Some(Fate::Created)).await
    }

    async fn plan_replacement(&self, diags: &mut Diagnostics, config: VmModel) -> VmModel {
        self.plan_new(diags, config, None).await
    }

    async fn plan_update(&self, diags: &mut Diagnostics, prior: VmModel, config: VmModel) -> Option<Plan<VmModel>> {
        let (prior, is_open) = (prior.before(&config), !is_settled(&config.common));
        let has_origin = !(prior.image.is_null() && prior.clone.is_null());
        let unknown = [("image", config.image.is_unknown()), ("clone", config.clone.is_unknown())];
        let foregone = unknown.into_iter().filter(|(_, is)| *is && has_origin).map(|(name, _)| other_origin(name));
        let inherited = prior.common.inheritance();
        let is_open = is_open && !inherited.is_empty();
        let (planned, replace) =
            plan::update(diags, &self.0, &prior, config.filled(inherited, Some(&prior)), foregone.collect()).await?;
        Some((planned.planned(is_open), replace))
    }

    fn plan_destroy(&self, diags: &mut Diagnostics, prior: VmModel) {
        plan::destroy(diags, &self.0, &prior.restored());
    }

    async fn create(&self, diags: &mut Diagnostics, config: VmModel) -> Option<VmModel> {
        let (inherited, disks) = match source_id(&config) {
            Some(id) => {
                let source = apply::inspect(diags, &self.0, id, Subject::Setting("clone")).await?;
                (VmModel::inherited_from(&source), source.other_disks)
            }
            None => Default::default(),
        };
        Some(apply::create(diags, &self.0, config.filled(inherited, None), &disks).await?.stored())
    }

    async fn read(&self, diags: &mut Diagnostics, state: VmModel) -> Option<Value<VmModel>> {
        Some(apply::refresh(diags, &self.0, state.restored()).await?.map(VmModel::stored))
    }

    async fn update(&self, diags: &mut Diagnostics, [prior, planned, config]: [VmModel; 3]) -> Option<VmModel> {
        let prior = prior.before(&config);
        let model = config.filled(prior.common.inheritance(), Some(&prior));
        Some(apply::update(diags, &self.0, &prior, planned.restored(), model).await?.stored())
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: VmModel) -> Option<()> {
        apply::delete(diags, &self.0, &prior.restored(), Deletion::Removal).await
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<VmModel> {
        takeover::import(diags, &self.0, id).await.map(VmModel::stored)
    }

    fn arguments(state: VmModel) -> VmModel {
        let fill = |config: VmModel| {
            let prior = state.clone().before(&config);
            config.filled(prior.common.inheritance(), Some(&prior))
        };
        takeover::writable(state.clone().restored().into_arguments(), fill)
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        takeover::moved(diags, source_type, &stored)
    }
}
