//! `talos_proxmox_image`.

mod model;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryFutureExt;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use self::model::{ImageModel, Source};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::{Error, Finding, Subject};
use crate::plugin::{Key, Plan, Report, Resource};
use crate::proxmox::{Content, HostName, VolumeId};
use crate::resources::support::{Context, Input, Unset, maybe_text, on_host, outcome, text, timeouts};

pub struct ImageResource(pub Arc<Context>);

fn source(model: &ImageModel) -> Option<Source> {
    model.source(&mut Input::state(&mut Diagnostics::default()))
}

impl ImageResource {
    async fn dry_run(&self, diags: &mut Diagnostics, dc: Option<&Datacenter>, mut model: ImageModel) -> ImageModel {
        let dc = on_host::try_choices(diags, dc, model.host.clone(), |choices| model.choose(choices, self.0.factory()))
            .await;
        timeouts::parse(&mut Input::configuration(diags), &model.timeouts);
        if let Some((image, dc)) = model.parse(&mut Input::configuration(diags)).zip(dc) {
            on_host::report(diags, image.check(dc).await);
        }
        model
    }
}

impl Resource for ImageResource {
    type Model = ImageModel;

    const IDENTITY: &'static [Key<ImageModel>] = &[
        Key::text("host", "Its host.", |image| image.host.clone()),
        Key::text("file_id", "Its file, such as `local:iso/talos.iso`.", |image| image.file_id.clone()),
    ];

    fn schema(&self) -> Schema {
        model::resource()
    }

    async fn validate(&self, diags: &mut Diagnostics, config: ImageModel) {
        self.dry_run(diags, None, config).await;
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: ImageModel) -> ImageModel {
        let dc = self.0.datacenter_if_known(diags);
        if let Some(Source::Local(local)) = source(&config)
            && let Err(error) = tokio::fs::File::open(&local.path).await
        {
            let detail = format!("{} cannot be read: {error}.", local.path.display());
            outcome::report(diags, [Finding::not_yet(Subject::Setting("file"), "File not found", detail)]);
        }
        let file_sha256 = if config.file.is_null() { Value::Null } else { Value::Unknown };
        ImageModel {
            owned: Value::Unknown,
            stamp: Value::Unknown,
            file_sha256,
            ..self.dry_run(diags, dc, config).await
        }
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: ImageModel,
        mut model: ImageModel,
    ) -> Option<Plan<ImageModel>> {
        let is_same = match (source(&prior), source(&model)) {
            (Some(Source::Local(was)), Some(Source::Local(is))) => {
                // A machine that only plans need not have built the file.
                let is_unchanged =
                    is.sha256().await.map_or(was.path == is.path, |hash| text(hash) == prior.file_sha256);
                is_unchanged && was.compression == is.compression
            }
            (was, is) => prior.is_sourceless() || was == is,
        };
        model.file_sha256 = if is_same || model.file.is_null() { prior.file_sha256.clone() } else { Value::Unknown };
        model.storage.inherit(&prior.storage);
        if is_same {
            model.file_name.inherit(&prior.file_name);
            model.content.inherit(&prior.content);
        }
        let model = self.dry_run(diags, None, model).await;
        let differs = |name, old, new| (name, !is_same && old != new);
        let replace = outcome::replaced_by([
            ("host", model.host != prior.host),
            ("storage", model.storage != prior.storage),
            ("content", model.content != prior.content),
            ("file_name", model.file_name != prior.file_name),
            differs("url", &prior.url, &model.url),
            ("file_sha256", model.file_sha256 != prior.file_sha256),
            differs("file", &prior.file, &model.file),
            differs("checksum", &prior.checksum, &model.checksum),
            differs("decompress", &prior.decompress, &model.decompress),
            differs("talos_version", &prior.talos_version, &model.talos_version),
            differs("schematic_id", &prior.schematic_id, &model.schematic_id),
            ("secure_boot", !is_same && prior.secure_boot != model.secure_boot),
        ]);
        Some((ImageModel { owned: prior.owned, stamp: prior.stamp, ..model }, replace))
    }

    async fn create(&self, diags: &mut Diagnostics, mut config: ImageModel) -> Option<ImageModel> {
        let (context, dc) = (&self.0, self.0.datacenter(diags)?);
        let op = Operation::new("image", timeouts::parse(&mut Input::configuration(diags), &config.timeouts)?.create);
        if let Some(Source::Local(local)) = source(&config) {
            let unreadable =
                |error| Error::about("file", "File not found", format!("For {}, {error}.", local.path.display()));
            config.file_sha256 =
                text(context.perform(diags, &op, "read the image", local.sha256().map_err(unreadable)).await?);
        }
        let choice =
            on_host::choose(dc, &config.host, &config, |model, choices| model.choose(choices, context.factory()));
        let model = context.perform(diags, &op, "fetch the image", choice).await?;
        let image = model.parse(&mut Input::configuration(diags))?;

        let fetched = AtomicBool::new(false);
        let work = async {
            let is_vouched_for = image.provide(dc, &op, &fetched).await?;
            Ok((is_vouched_for, dc.proxmox.stamp(&image.host, &image.file).await?))
        };
        let (result, owned) =
            (context.perform(diags, &op, &format!("fetch {}", image.file), work).await, fetched.load(Relaxed));
        if matches!(result, Some((false, _))) {
            let detail = format!(
                "{} already had {}, which is used as it is: nothing shows that it came from `url` or `file`. Destroying this \
                 resource leaves it. To fetch it afresh, delete the file or choose another `file_name`.",
                image.host, image.file
            );
            diags.warn("file_name", "The file was there already", detail);
        }
        (owned || result.is_some()).then(|| ImageModel {
            owned: owned.into(),
            stamp: maybe_text(result.and_then(|(_, stamp)| stamp)),
            ..model
        })
    }

    async fn read(&self, diags: &mut Diagnostics, mut state: ImageModel) -> Option<Value<ImageModel>> {
        let (host, file) = state.place(&mut Input::state(diags))?;
        let Some(dc) = self.0.datacenter_if_known(diags) else { return Some(state.into()) };
        let look = async { Ok(dc.proxmox.brief().stamp(&host, &file).await?) };
        match (self.0.observe(diags, &format!("Image {file}"), look).await, &state.stamp) {
            // Without a stamp it may still be on its way.
            (Some(None), Value::Value(_)) => return Some(Value::Null),
            (Some(Some(found)), Value::Value(known)) if found != *known => {
                let detail =
                    format!("{file} on {host} is no longer the file that was recorded, and will not be deleted.");
                diags.warn("", "The image was replaced", detail);
                (state.owned, state.stamp) = (false.into(), text(found));
            }
            _ => {}
        }
        Some(state.into())
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: ImageModel) -> Option<()> {
        if prior.owned != true.into() {
            return Some(());
        }
        let ((host, file), dc) = (prior.place(&mut Input::state(diags))?, self.0.datacenter(diags)?);
        let op = Operation::new(&file, timeouts::parse(&mut Input::state(diags), &prior.timeouts)?.delete);
        let work = dc.discard_image(&op, (&host, &file), prior.stamp.as_deref_option());
        if let Some(why) = self.0.perform(diags, &op, &format!("delete {file}"), work).await? {
            let detail = format!("{file} stays on {host}: {why}. Delete it by hand once nothing needs it.");
            diags.warn("", "The image was left in place", detail);
        }
        Some(())
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<ImageModel> {
        let place = id
            .split_once('/')
            .and_then(|(host, file)| Some((host.parse::<HostName>().ok()?, file.parse::<VolumeId>().ok()?)));
        let Some((host, file)) =
            place.filter(|(_, file)| matches!(file.content(), Some(Content::Iso | Content::Import)))
        else {
            return outcome::malformed_id(diags, id, "HOST/STORAGE:CONTENT/NAME, such as pve1/local:iso/talos.iso");
        };
        // The refresh that follows tells the CLI if there is no such file.
        let (dc, op) = (self.0.datacenter(diags)?, Operation::new(id, on_host::LIMIT));
        let look = async { Ok(dc.proxmox.stamp(&host, &file).await?) };
        let stamp = self.0.perform(diags, &op, &format!("import {file}"), look).await?;
        Some(ImageModel {
            host: text(host),
            storage: text(&file.storage),
            content: maybe_text(file.content()),
            file_name: text(file.file_name()),
            file_id: text(&file),
            owned: false.into(),
            stamp: text(stamp.unwrap_or_default()),
            ..ImageModel::default()
        })
    }
}
