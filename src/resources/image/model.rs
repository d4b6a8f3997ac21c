//! The attributes of an image: their defaults, and the file that they describe.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;
use url::Url;

use crate::lifecycle::Subject;
use crate::lifecycle::host::{Provenance, StoredImage};
use crate::lifecycle::spec::{ImageSource, ImageSpec};
use crate::plugin::attributes::{attributes, computed, defaulted, optional, required, schema, strings};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::proxmox::{Compression, Content, HostName, LocalFile, Remote, VolumeId};
use crate::resources::shared::Contents;
use crate::resources::support::syntax::word;
use crate::resources::support::timeouts::{self, TimeoutsModel};
use crate::resources::support::{Choices, Flag, Input, Text, Texts, Unset, maybe_text, syntax, text};
use crate::talos::factory::{Build, Factory, Install, Platform, SchematicId};
use crate::talos::version::TalosVersion;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ImageModel {
    pub host: Text,
    pub storage: Text,
    pub talos_version: Text,
    pub extensions: Texts,
    pub kernel_args: Texts,
    pub schematic_id: Text,
    pub secure_boot: Flag,
    pub url: Text,
    pub file: Text,
    pub file_name: Text,
    pub content: Text,
    pub checksum: Text,
    pub decompress: Text,
    pub timeouts: Value<TimeoutsModel>,
    pub file_id: Text,
    pub installer_image: Text,
    pub owned: Flag,
    pub stamp: Text,
    pub file_sha256: Text,
}

#[rustfmt::skip]
pub fn resource() -> Schema {
    use AttributeType::{Bool, String};
    let all = attributes([
        ("host", required(String, "The Proxmox host that gets the file.")),
        ("storage", defaulted(String, "The storage there. Default: the only one that takes its `content`.")),
        ("talos_version", optional(String, "The Talos release that the image factory builds it from, for platform \
            `nocloud`. Set this, `url` or `file`. Default: none.")),
        ("extensions", optional(strings(), "Official system extensions in it. Default: none.")),
        ("kernel_args", optional(strings(), "Kernel arguments in it. Default: none.")),
        ("schematic_id", defaulted(String, "A schematic at the factory that stands for the whole image. Default: the \
            one of its extensions and kernel arguments.")),
        ("secure_boot", optional(Bool, "Whether it is the factory's build for Secure Boot. Default: `false`.")),
        ("url", optional(String, "Instead of `talos_version`, the http or https URL of any image. Default: none.")),
        ("file", optional(String, "Instead of either, the path of an image on this machine. Each plan hashes it, and \
            other content replaces the image. Default: none.")),
        ("file_name", defaulted(String, "Its name on the storage. Default: one that only this build, URL or content has.")),
        ("content", defaulted(String, "`import` for a disk image, or `iso`. Default: by the file's extension; from the \
            factory, `import` where a storage takes it.")),
        ("checksum", optional(String, "The SHA-2 hash of `url` or `file` before any decompression, in hex, such as \
            `sha256:9f86...`. Default: unchecked.")),
        ("decompress", optional(String, "`gz`, `xz`, `zst`, `bz2` or `none`. Default: by the extension of `url` or \
            `file`.")),
        ("timeouts", timeouts::attribute()),
        ("file_id", computed(String, "The file, such as `local:import/debian.qcow2`, for a VM's `image` or `cdrom`.")),
        ("installer_image", computed(String, "The container image that installs the same build of Talos; null with \
            `url` or `file`.")),
        ("file_sha256", computed(String, "The hash that `file` had when it was uploaded.")),
        ("owned", computed(Bool, "Whether this resource fetched the file. Only then does destroying it delete the \
            file.")),
        ("stamp", computed(String, "The file's size and time when it was fetched, by which a replacement is noticed.")),
    ]);
    let all = with_effects(all, &[(OnChange::Replace, &["*"]), (OnChange::Nothing, &["timeouts.*"]),
        (OnChange::Varies("replaces it if the content differs"), &["file"])]);
    schema(0, "A disk image or ISO on a Proxmox storage, from the Talos image factory, a URL or a local file.", all)
}

/// What the attributes ask for, wherever it is kept.
#[derive(PartialEq)]
pub enum Source {
    Factory { build: Build, extensions: Option<Vec<String>>, kernel_args: Vec<String> },
    Url(Remote),
    Local(LocalFile),
}

impl ImageModel {
    /// Whether it was imported, and has not been told where it came from.
    pub fn is_sourceless(&self) -> bool {
        self.url.is_null() && self.file.is_null() && self.talos_version.is_null()
    }

    pub fn source(&self, input: &mut Input<'_>) -> Option<Source> {
        const CONFLICT: &str = "Conflicting image";
        let of_talos = [
            self.talos_version.is_value(),
            self.extensions.is_value(),
            self.kernel_args.is_value(),
            self.schematic_id.is_value(),
            self.secure_boot.is_value(),
        ];
        if self.is_sourceless() {
            return input.at("url").fail("Which image?", "or `talos_version` must be set, or `file`");
        } else if !(self.url.is_null() && self.file.is_null()) {
            let (name, own, other) =
                if self.file.is_null() { ("url", &self.url, &self.file) } else { ("file", &self.file, &self.url) };
            let detail = "stands for the whole image; beside it, set no other of `url`, `file`, `talos_version`, `extensions`, \
              `kernel_args`, `schematic_id` and `secure_boot`";
            input.at(name).require(
                own.is_unknown() || !(of_talos.contains(&true) || other.is_value()),
                CONFLICT,
                detail,
            )?;
            return self.whole_image(input).filter(|_| other.is_null());
        }
        for (name, value) in [("checksum", &self.checksum), ("decompress", &self.decompress)] {
            input.at(name).require(!value.is_value(), CONFLICT, "applies only to a `url` or a `file`; leave it out")?;
        }
        let version = input.at("talos_version").parse::<TalosVersion>(&self.talos_version);
        let contents = Contents::parse(input, &self.extensions, &self.kernel_args);
        let named = input.at("schematic_id").optional(&self.schematic_id, Input::parse::<SchematicId>);
        let secure_boot = self.secure_boot.or(false.into()).as_option();

        let contents = contents?;
        let schematic = named?.unwrap_or(contents.id());
        let (extensions, kernel_args) = (contents.extensions_of(input, &schematic)?, contents.kernel_args);
        Some(Source::Factory {
            build: Build { version: version?, schematic, secure_boot: secure_boot?, platform: Platform::NoCloud },
            extensions,
            kernel_args,
        })
    }

    fn whole_image(&self, input: &mut Input<'_>) -> Option<Source> {
        let web = |text: &str| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = input.at("url").secret().maybe_with(&self.url, |text| web(text).ok_or("write an http or https URL"));
        let file = input.at("file").maybe_checked(&self.file, syntax::path);
        let checksum = input.at("checksum").optional(&self.checksum, Input::parse);
        let (url, file) = (url?, file?);
        let path = url.as_ref().map(Url::path).or(file.as_deref())?;
        let usual = path.rsplit_once('.').and_then(|(_, extension)| extension.parse::<Compression>().ok());
        let compression = input.at("decompress").maybe_with(&self.decompress, |method| match method {
            "none" | "false" => Ok(None),
            "true" if usual.is_some() => Ok(usual),
            method => method.parse().map(Some).map_err(|fix| format!("{fix}, none")),
        });
        let (checksum, compression) = (checksum?, compression?.unwrap_or(usual));
        Some(match url {
            Some(url) => Source::Url(Remote { url, checksum, compression }),
            None => Source::Local(LocalFile { path: file?.into(), checksum, compression }),
        })
    }

    /// Fills in what follows from the source. Without one, or without the host's facts, that stays unknown.
    pub fn choose(&mut self, choices: &mut Choices<'_>, factory: Option<&Factory>) {
        let source = self.source(&mut Input::state(&mut Diagnostics::default()));
        self.installer_image = Value::Unknown;
        self.content.inherit(&self.file_name.as_deref().map(content_by_name));
        match source {
            Some(Source::Url(Remote { url, checksum, compression })) => {
                let identity = format!("{url} {}", checksum.as_ref().map_or("", |checksum| &checksum.digest));
                self.name_after(url.path(), compression, text(identity));
            }
            Some(Source::Local(LocalFile { path, compression, .. })) => {
                self.name_after(&path.to_string_lossy(), compression, self.file_sha256.clone().or(Value::Unknown));
            }
            Some(Source::Factory { build, .. }) => {
                let named = |storage: String| self.storage.as_ref_option().is_none_or(|named| *named == storage);
                let facts = choices.facts.filter(|_| !self.storage.is_unknown());
                let imports =
                    facts.map(|facts| facts.storages_for(Content::Import).map(ToString::to_string).any(named));
                self.content
                    .inherit(&maybe_text(imports.map(|imports| if imports { Content::Import } else { Content::Iso })));
                self.file_name
                    .inherit(&self.content.as_deref().map(|content| build.file_name(install(content == "iso"))));
                self.schematic_id.default_to(build.schematic.to_string());
                self.installer_image = factory.map_or(Value::Unknown, |factory| text(factory.installer(&build)));
            }
            None => self.schematic_id.defer(),
        }
        if let Some(content) =
            self.content.as_deref_option().and_then(|content| content.parse().ok()).filter(|_| choices.facts.is_some())
        {
            choices.pick(&mut self.storage, |facts| facts.only_storage(content, Subject::Setting("storage")));
        }
        [&mut self.content, &mut self.file_name, &mut self.storage].into_iter().for_each(Unset::defer);
        let place = self.place(&mut Input::state(&mut Diagnostics::default()));
        self.file_id = place.map_or(Value::Unknown, |(_, file)| text(file));
    }

    /// Takes its name from that of its source. Different sources often have one name, so a hash of its `identity` goes in.
    fn name_after(&mut self, path: &str, compression: Option<Compression>, identity: Text) {
        let (stem, extension) = plain_name(path, compression);
        self.content.default_to(content_by_name(&extension));
        let name = identity.map(|identity| {
            format!("{stem}-{}{extension}", hex::encode(&digest(&SHA256, identity.as_bytes()).as_ref()[..4]))
        });
        self.file_name.inherit(&name.and_then(|name| self.content.as_deref().map(|content| fitted(&name, content))));
        self.installer_image = Value::Null;
    }

    /// Where the file is.
    pub fn place(&self, input: &mut Input<'_>) -> Option<(HostName, VolumeId)> {
        let (host, storage) = (input.at("host").parse(&self.host), input.at("storage").parse(&self.storage));
        let content = input.at("content").parse_with(&self.content, |text| {
            text.parse()
                .ok()
                .filter(|content| matches!(content, Content::Iso | Content::Import))
                .ok_or("write iso or import")
        })?;
        let name = input.at("file_name").checked(&self.file_name, |name| check_file_name(name, content));
        Some((host?, VolumeId::file(storage?, content, &name?)))
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<StoredImage> {
        let (source, place) = (self.source(input), self.place(input));
        let (host, file) = place?;
        let provenance = match source? {
            Source::Url(remote) => Provenance::Url(remote),
            Source::Local(local) => Provenance::Local(local),
            Source::Factory { build, extensions, kernel_args } => {
                let install = install(file.content() == Some(Content::Iso));
                let detail = "must end in `.qcow2`, the format of the factory's disk images";
                input.at("file_name").require(
                    install == Install::Iso || file.file_name().ends_with(".qcow2"),
                    "Wrong extension",
                    detail,
                )?;
                let (installer, storage) = (self.installer_image.clone().unwrap_or_default(), file.storage.clone());
                Provenance::Factory(ImageSpec {
                    build,
                    extensions,
                    kernel_args,
                    installer,
                    is_factory_installer: true,
                    install,
                    source: ImageSource::Factory,
                    storage,
                })
            }
        };
        Some(StoredImage { host, file, provenance })
    }
}

fn install(is_iso: bool) -> Install {
    if is_iso { Install::Iso } else { Install::DiskImage }
}

/// The content type under which Proxmox takes a file of this name.
fn content_of(name: &str) -> Option<Content> {
    match name.rsplit_once('.')?.1 {
        "qcow2" | "raw" | "vmdk" => Some(Content::Import),
        extension => ["iso", "img"].contains(&extension.to_lowercase().as_str()).then_some(Content::Iso),
    }
}

fn check_file_name(name: &str, content: Content) -> Result<(), String> {
    word("_.-")(name)?;
    if name.len() > 255 || name.starts_with('.') || name.contains("cloudinit") {
        Err("give at most 255 characters, with no dot in front and without `cloudinit`, which Proxmox \
            takes for its own"
            .to_owned())
    } else if content_of(name) != Some(content) {
        let extensions = if content == Content::Iso { "`.iso` or `.img`" } else { "`.qcow2`, `.raw` or `.vmdk`" };
        Err(format!("for `{content}` content, set `file_name` to a name that ends in {extensions}, as fits its format"))
    } else {
        Ok(())
    }
}

fn content_by_name(name: &str) -> String {
    content_of(name).unwrap_or(Content::Import).to_string()
}

/// The stem and the extension, with its dot, of a source's name once that is decompressed.
fn plain_name(path: &str, compression: Option<Compression>) -> (String, String) {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = compression.and_then(|method| name.strip_suffix(&format!(".{method}"))).unwrap_or(name);
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
    name.rsplit_once('.').map_or((name.clone(), String::new()), |(stem, end)| (stem.to_owned(), format!(".{end}")))
}

/// As `iso` content, a disk image has to be called `.img`.
fn fitted(name: &str, content: &str) -> String {
    if content == "iso" && content_of(name) == Some(Content::Import) { format!("{name}.img") } else { name.to_owned() }
}
