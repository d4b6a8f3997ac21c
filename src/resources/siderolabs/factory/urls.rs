//! The data source `talos_image_factory_urls`. It does no I/O.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use crate::plugin::DataSource;
use crate::plugin::attributes::{attributes, computed, defaulted, object, optional, required, schema};
use crate::resources::support::{Context, Input, Text, Unset, text};
use crate::talos::factory::{Factory, SchematicId};
use crate::talos::platforms::{Architecture, Assets, Board, Platform};
use crate::talos::version::TalosVersion;

/// The state of `talos_image_factory_urls`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    talos_version: Text,
    schematic_id: Text,
    architecture: Text,
    platform: Text,
    sbc: Text,
    urls: Value<Assets>,
}

enum Machine {
    Platform(Platform, Architecture),
    Board(Board),
}

struct Request {
    machine: Machine,
    schematic: SchematicId,
    tag: String,
}

impl Model {
    fn parse(&self, input: &mut Input<'_>) -> Option<Request> {
        let tag = input.at("talos_version").parse_with(&self.talos_version, tag);
        let schematic = input.at("schematic_id").parse(&self.schematic_id);
        let architecture = input.at("architecture").optional(&self.architecture, Input::parse);
        let platform = input.at("platform").optional(&self.platform, Input::parse);
        let board = input.at("sbc").optional(&self.sbc, Input::parse);
        let machine = match (platform?, board?) {
            (Some(platform), None) => Machine::Platform(platform, architecture?.unwrap_or(Architecture::Amd64)),
            (None, Some(board)) => Machine::Board(board),
            (None, None) => return input.at("platform").fail("Missing value", "or `sbc` must be set"),
            (Some(_), Some(_)) => {
                return input.at("sbc").fail("Conflicting values", "is set beside `platform`; keep one");
            }
        };
        Some(Request { machine, schematic: schematic?, tag: tag? })
    }
}

impl Request {
    fn assets(&self, factory: &Factory) -> Assets {
        match self.machine {
            Machine::Platform(platform, architecture) => {
                platform.assets(factory, &self.schematic, &self.tag, architecture)
            }
            Machine::Board(board) => board.assets(factory, &self.schematic, &self.tag),
        }
    }
}

/// A version without its patch passes, as it does in `siderolabs/talos`, though no factory serves it.
fn tag(version: &str) -> Result<String, &'static str> {
    let bare = version.strip_prefix('v').unwrap_or(version);
    let is_version = [bare, &format!("{bare}.0")].iter().any(|text| text.parse::<TalosVersion>().is_ok());
    is_version.then(|| format!("v{bare}")).ok_or("write a release such as v1.12.6")
}

pub struct Urls(pub Arc<Context>);

impl DataSource for Urls {
    type Model = Model;

    fn schema(&self) -> Schema {
        use AttributeType::String;
        let urls = [
            ("installer", "The container image that installs and upgrades."),
            ("installer_secureboot", "The installer, signed for Secure Boot."),
            ("disk_image", "The disk image, in the platform's usual format."),
            ("disk_image_secureboot", "The disk image, signed for Secure Boot."),
            ("iso", "The ISO."),
            ("iso_secureboot", "The ISO, signed for Secure Boot."),
            ("pxe", "The iPXE script."),
            ("kernel", "The kernel, for `metal`."),
            ("kernel_command_line", "The kernel's arguments, for `metal`."),
            ("initramfs", "The initramfs, for `metal`."),
            ("uki", "The signed unified kernel image, for `metal`."),
        ];
        let urls = object(urls.map(|(name, description)| (name, computed(String, description))));
        let attributes = attributes([
            ("id", computed(String, "Always empty.")),
            ("talos_version", required(String, "The Talos release, such as `v1.12.6`.")),
            ("schematic_id", required(String, "The id of a registered schematic.")),
            ("architecture", defaulted(String, "`amd64` or `arm64`. Default: `amd64`. A board is always `arm64`.")),
            ("platform", optional(String, "Such as `nocloud` or `metal`. Set this or `sbc`. Default: none.")),
            ("sbc", optional(String, "A single-board computer, such as `rpi_generic`. Default: none.")),
            ("urls", computed(urls, "Where each file is. What the platform lacks is null.")),
        ]);
        schema(0, "Where the image factory serves one build of Talos.", attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.parse(&mut Input::configuration(diags));
    }

    async fn read(&self, diags: &mut Diagnostics, mut config: Model) -> Option<Model> {
        config.architecture.default_to("amd64");
        let request = config.parse(&mut Input::configuration(diags))?;
        let urls = Value::Value(request.assets(super::factory(diags, &self.0)?));
        Some(Model { id: text(""), urls, ..config })
    }
}
