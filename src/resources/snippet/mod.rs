//! `talos_nocloud_snippet`, and the function that writes its network-config.

mod function;
mod model;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

pub use self::function::NetworkConfig;
use self::model::SnippetModel;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::host::{Delivery, SeedLocation, Stamps};
use crate::lifecycle::operation::Operation;
use crate::plugin::{Key, Plan, Report, Resource};
use crate::proxmox::sftp::Ssh;
use crate::resources::support::{Claim, Claimant, Context, Fate, Input, TextMap, Unset, on_host, outcome, text, texts};

pub struct SnippetResource(pub Arc<Context>);

impl SnippetResource {
    async fn dry_run(&self, diags: &mut Diagnostics, dc: Option<&Datacenter>, mut model: SnippetModel) -> SnippetModel {
        let dc = on_host::try_choices(diags, dc, model.host.clone(), |choices| model.choose(choices)).await;
        let mut input = Input::configuration(diags);
        let (location, contents) = (model.location(&mut input), model.contents(&mut input));
        if let Some((location, dc)) = location.zip(dc) {
            on_host::report(diags, location.check(dc).await);
            let ssh = self.0.settings.get().and_then(|settings| settings.ssh.as_ref());
            if location.delivery == Delivery::Snippets && ssh.is_some_and(|ssh| !ssh.has_credentials()) {
                let detail = "`delivery` is `snippets`, which only SSH can write. Set `proxmox.ssh.private_key` \
                              or `password`, or run an SSH agent; or use `delivery = \"iso\"`, which needs only \
                              the API token.";
                diags.reject("delivery", "No SSH login", detail);
            }
        }
        model.publish(contents.as_ref());
        model
    }

    fn claim(&self, diags: &mut Diagnostics, model: &SnippetModel) {
        let Some(location) = model.location(&mut Input::state(&mut Diagnostics::default())) else { return };
        // An upload overwrites silently.
        let claimant = Claimant { name: location.name.clone(), fate: Fate::Kept };
        if self.0.claims.make(Claim::Seed(location.import_id(), location.delivery), claimant).is_some() {
            let detail = format!(
                "Two seeds of this plan are called {} on {}. Give each its own `name`.",
                location.name, location.host
            );
            diags.reject("name", "Two seeds cannot share a name", detail);
        }
    }

    fn connections(&self, diags: &mut Diagnostics) -> Option<(&Datacenter, &Ssh)> {
        let dc = self.0.datacenter(diags)?;
        let detail = "`proxmox.ssh` depends on a value that is still unknown. Apply what it depends on first.";
        let ssh = self.0.settings.get()?.ssh.as_ref();
        Some((dc, ssh.or_else(|| diags.fail("", "Proxmox is not configured", detail))?))
    }
}

fn recorded(stamps: &Stamps) -> TextMap {
    Value::Value(stamps.iter().map(|(file, stamp)| (file.to_string(), text(stamp))).collect())
}

impl Resource for SnippetResource {
    type Model = SnippetModel;

    const IDENTITY: &'static [Key<SnippetModel>] = &[
        Key::text("host", "Its host.", |seed| seed.host.clone()),
        Key::text("storage", "Its storage.", |seed| seed.storage.clone()),
        Key::text("name", "Its name.", |seed| seed.name.clone()),
    ];

    fn schema(&self) -> Schema {
        model::resource()
    }

    async fn validate(&self, diags: &mut Diagnostics, config: SnippetModel) {
        self.dry_run(diags, None, config).await;
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: SnippetModel) -> SnippetModel {
        let dc = self.0.datacenter_if_known(diags);
        let model = self.dry_run(diags, dc, config).await;
        self.claim(diags, &model);
        SnippetModel { stamps: Value::Unknown, ..model }
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: SnippetModel,
        mut config: SnippetModel,
    ) -> Option<Plan<SnippetModel>> {
        config.storage.inherit(&prior.storage);
        let mut model = self.dry_run(diags, None, config.clone()).await;
        let replace = outcome::replaced_by([
            ("host", model.host != prior.host),
            ("storage", model.storage != prior.storage),
            ("name", model.name != prior.name),
            ("delivery", model.delivery != prior.delivery),
        ]);
        model.stamps = prior.stamps;
        if replace.is_empty() {
            self.claim(diags, &model);
            if (&model.seed, &model.drift) != (&prior.seed, &prior.drift) {
                let dc = self.0.datacenter_if_known(diags);
                model = SnippetModel { stamps: Value::Unknown, ..self.dry_run(diags, dc, config).await };
            }
        }
        Some((model, replace))
    }

    async fn create(&self, diags: &mut Diagnostics, config: SnippetModel) -> Option<SnippetModel> {
        let ((dc, ssh), name) = (self.connections(diags)?, config.name.clone().unwrap_or_default());
        let (op, action) = (Operation::new(&name, on_host::LIMIT), format!("write the seed {name}"));
        let choice = on_host::choose(dc, &config.host, &config, SnippetModel::choose);
        let mut model = self.0.perform(diags, &op, &action, choice).await?;
        let mut input = Input::configuration(diags);
        let (location, contents) = (model.location(&mut input)?, model.contents(&mut input)?);
        diags.warnings.clear();

        let touched = AtomicBool::new(false);
        let stamps =
            self.0.perform(diags, &op, &action, location.create(dc, &op, ssh, &contents.documents, &touched)).await;
        model.publish(Some(&contents));
        model.stamps = stamps.as_ref().map_or(Value::Null, recorded);
        touched.load(Relaxed).then_some(model)
    }

    async fn read(&self, diags: &mut Diagnostics, mut state: SnippetModel) -> Option<Value<SnippetModel>> {
        let location = state.location(&mut Input::state(diags))?;
        let (Some(dc), Value::Value(known)) = (self.0.datacenter_if_known(diags), &state.stamps) else {
            return Some(state.into());
        };
        if let Some(found) =
            self.0.observe(diags, &format!("Seed {}", location.name), location.look(&dc.proxmox.brief())).await
        {
            if found.is_empty() {
                return Some(Value::Null);
            }
            let found = recorded(&found).unwrap_or_default();
            let changed = known.iter().filter(|(file, stamp)| found.get(*file) != Some(stamp));
            state.drift = texts(changed.map(|(file, _)| format!("{file} was changed or deleted")));
        }
        Some(state.into())
    }

    async fn update(
        &self,
        diags: &mut Diagnostics,
        [_, planned, mut config]: [SnippetModel; 3],
    ) -> Option<SnippetModel> {
        if !planned.stamps.is_unknown() {
            return Some(planned);
        }
        config.delivery = planned.delivery.clone();
        let mut input = Input::configuration(diags);
        let (location, contents) = (planned.location(&mut input)?, config.contents(&mut input)?);
        diags.warnings.clear();
        let ((dc, ssh), op) = (self.connections(diags)?, Operation::new(&location.name, on_host::LIMIT));
        let action = format!("write the seed {}", location.name);
        let stamps = self.0.perform(diags, &op, &action, location.write(dc, &op, ssh, &contents.documents)).await?;
        Some(SnippetModel { stamps: recorded(&stamps), ..planned })
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: SnippetModel) -> Option<()> {
        let (location, dc) = (prior.location(&mut Input::state(diags))?, self.0.datacenter(diags)?);
        let (op, action) =
            (Operation::new(&location.name, on_host::LIMIT), format!("delete the seed {}", location.name));
        self.0.perform(diags, &op, &action, location.delete(dc, &op, prior.stamps.is_null())).await
    }

    /// No call reads a file's content, so the first apply after an import writes it.
    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<SnippetModel> {
        let parts: Vec<&str> = id.split('/').collect();
        let location = |delivery| match parts[..] {
            [host, storage, name] => Some(SeedLocation {
                host: host.parse().ok()?,
                storage: storage.parse().ok()?,
                name: name.to_owned(),
                delivery,
            }),
            _ => None,
        };
        let (Some(iso), Some(snippets)) = (location(Delivery::Iso), location(Delivery::Snippets)) else {
            return outcome::malformed_id(diags, id, "HOST/STORAGE/NAME, such as pve1/local/cp-1");
        };
        let (dc, op) = (self.0.datacenter(diags)?, Operation::new(id, on_host::LIMIT));
        let look = async {
            for location in [&iso, &snippets] {
                let stamps = location.look(&dc.proxmox).await?;
                if !stamps.is_empty() {
                    return Ok((location.delivery, stamps));
                }
            }
            Err(Error::refused(
                "Unknown seed",
                format!("{} has neither {} nor snippets of that name.", iso.host, iso.iso()),
            ))
        };
        let (delivery, stamps) = self.0.perform(diags, &op, &format!("import the seed {id}"), look).await?;
        Some(SnippetModel {
            host: text(iso.host),
            storage: text(iso.storage),
            name: text(iso.name),
            delivery: text(delivery),
            stamps: recorded(&stamps),
            ..SnippetModel::default()
        })
    }
}
