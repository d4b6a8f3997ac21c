//! The attributes that say what a node runs.

use url::Url;

use super::model::NodeModel;
use crate::lifecycle::spec::{ImageSource, ImageSpec};
use crate::proxmox::{Content, VolumeId};
use crate::resources::shared::Contents;
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{Input, Text, field};
use crate::talos::factory::{Build, Install, Platform, SchematicId};

const GUEST_AGENT: &str = "siderolabs/qemu-guest-agent";

/// What the node's and the cluster's attributes put into its image.
pub fn contents(input: &mut Input<'_>, model: &NodeModel) -> Option<Contents> {
    let shared = field(&model.cluster, |handle| &handle.settings.extensions);
    let shared = input.at("cluster").at("extensions").each_with(&shared, syntax::extension);
    let mut contents = Contents::parse(input, &model.extensions, &model.kernel_args)?;
    contents.extensions.extend(shared?);
    let agent = model.common.settings.agent.as_option()?;
    let detail = format!(
        "is false, but the image has {GUEST_AGENT}, which would keep Talos from ever finishing its \
         boot. Set it to true, or drop the extension"
    );
    let has_channel = agent || !contents.extensions.contains(GUEST_AGENT);
    input.at("agent").require(has_channel, "The guest agent has no channel", detail)?;
    contents.extensions.extend(agent.then(|| GUEST_AGENT.to_owned()));
    Some(contents)
}

pub fn build(input: &mut Input<'_>, model: &NodeModel) -> Option<Build> {
    let version = input.at("talos_version").parse(&model.talos_version);
    let schematic = input.at("schematic_id").parse(&model.schematic_id);
    let (secure_boot, platform) = (model.common.secure_boot.as_option()?, model.adopted().unwrap_or_default().platform);
    Some(Build { version: version?, schematic: schematic?, secure_boot, platform })
}

pub fn source(input: &mut Input<'_>, image: &Text) -> Option<ImageSource> {
    // A URL can carry a signature.
    let source = input.at("image").secret().maybe_with(image, parse_source)?;
    Some(source.unwrap_or(ImageSource::Factory))
}

fn parse_source(text: &str) -> Result<ImageSource, String> {
    if text.contains("metal-amd64") {
        return Err("a `metal` image never reads its seed; use the image for platform `nocloud`".to_owned());
    }
    if text.contains("://") {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("write an http or https URL")?;
        let is_usable =
            [".iso", ".qcow2", ".raw"].iter().any(|extension| url.path().to_lowercase().ends_with(extension));
        return if is_usable {
            Ok(ImageSource::Url(url))
        } else {
            Err("Proxmox cannot import a compressed image; name a `.qcow2`, `.raw` or `.iso`".to_owned())
        };
    }
    let file: VolumeId = text.parse().map_err(|fix| format!("{fix}, or a URL"))?;
    match file.content() {
        Some(Content::Iso | Content::Import) => Ok(ImageSource::File(file)),
        _ => Err("name a file under `iso/` or `import/`".to_owned()),
    }
}

pub fn parse(input: &mut Input<'_>, model: &NodeModel) -> Option<ImageSpec> {
    let (contents, build, source) = (contents(input, model), build(input, model), source(input, &model.image));
    let platform = (!model.common.inherited.is_unknown() && !model.is_seedless())
        .then(|| model.adopted().unwrap_or_default().platform);
    let installer =
        input.at("installer_image").checked(&model.installer_image, |image| check_installer(image, platform));
    let install = input.at("install").parse::<Install>(&model.install);
    let storage = input.at("image_storage").parse(&model.image_storage);

    let (contents, build) = (contents?, build?);
    Some(ImageSpec {
        extensions: contents.extensions_of(input, &build.schematic)?,
        build,
        kernel_args: contents.kernel_args,
        installer: installer?,
        is_factory_installer: false,
        install: install?,
        source: source?,
        storage: storage?,
    })
}

/// An installer for another platform would change the node's, and with that what gives it its address and names its links.
fn check_installer(image: &str, platform: Option<Platform>) -> Result<(), String> {
    word("-_./:@[]")(image)?;
    let parts: Vec<&str> = image.split(['/', ':', '@']).collect();
    let from_factory = parts.windows(2).find(|pair| pair[1].parse::<SchematicId>().is_ok());
    let installs = match from_factory.map(|pair| pair[0].trim_end_matches("-secureboot")) {
        Some("installer" | "metal-installer") => Some(Platform::Metal),
        Some("nocloud-installer") => Some(Platform::NoCloud),
        _ => image.starts_with("ghcr.io/siderolabs/installer").then_some(Platform::Metal),
    };
    match installs.zip(platform) {
        Some((other, own)) if other != own => Err(format!(
            "that installs platform `{other}`, which loses the node's address; use a `{own}-installer` image"
        )),
        _ => Ok(()),
    }
}
