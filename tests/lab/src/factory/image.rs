//! Boot media: small files that have the magic numbers of their format and say what they would boot.

use std::io::{Read, Write};

use serde::{Deserialize, Serialize};

use super::{Schematic, qcow2};
use crate::talos::Version;

const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Where an image describes itself: past a disk's headers and before an ISO's first descriptor.
const RECORD_OFFSET: usize = 1024;
const RECORD_TAG: &[u8] = b"talos-lab image\n";
const ISO_DESCRIPTOR_OFFSET: usize = 16 * 2048;
const VIRTUAL_SIZE: u64 = 1246 << 20;

/// A build of Talos.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub version: Version,
    /// Absent if no factory built it.
    pub schematic: Option<Schematic>,
    pub platform: Platform,
    pub secure_boot: bool,
    /// In a boot slot, what an installer has given GRUB in place of the schematic's kernel arguments.
    #[serde(skip)]
    pub grub_args: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Platform {
    NoCloud,
    Metal,
}

impl Platform {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::NoCloud, Self::Metal].into_iter().find(|platform| platform.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NoCloud => "nocloud",
            Self::Metal => "metal",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Iso,
    Raw,
    Qcow2,
}

impl Format {
    /// What `qemu-img info` would find: anything that it does not recognise is raw.
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.starts_with(qcow2::MAGIC) {
            Self::Qcow2
        } else if bytes.get(ISO_DESCRIPTOR_OFFSET + 1..).is_some_and(|rest| rest.starts_with(b"CD001")) {
            Self::Iso
        } else {
            Self::Raw
        }
    }

    /// The size of the disk that importing `bytes` gives.
    pub fn virtual_size(bytes: &[u8]) -> u64 {
        match (Self::of(bytes), bytes.get(24..).and_then(<[u8]>::first_chunk)) {
            (Self::Qcow2, Some(size)) => u64::from_be_bytes(*size),
            (Self::Raw, _) if Image::read(bytes).is_some() => VIRTUAL_SIZE,
            _ => bytes.len() as u64,
        }
    }
}

/// A name such as `nocloud-amd64-secureboot.raw.xz`.
pub struct FileName<'a> {
    pub platform: Platform,
    pub secure_boot: bool,
    amd64: bool,
    format: Format,
    compression: Option<&'a str>,
}

impl<'a> FileName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, suffix) = name.split_once('.')?;
        let (stem, secure_boot) = stem.strip_suffix("-secureboot").map_or((stem, false), |stem| (stem, true));
        let (platform, arch) = stem.split_once('-').filter(|(_, arch)| ["amd64", "arm64"].contains(arch))?;
        let (format, compression) =
            suffix.split_once('.').map_or((suffix, None), |(format, rest)| (format, Some(rest)));
        let format = match (format, compression) {
            ("iso", None) => Format::Iso,
            ("raw", None | Some("xz" | "gz" | "zst")) => Format::Raw,
            ("qcow2", None | Some("xz" | "gz" | "zst")) => Format::Qcow2,
            _ => return None,
        };
        Some(Self { platform: Platform::parse(platform)?, secure_boot, amd64: arch == "amd64", format, compression })
    }
}

impl Image {
    /// The Talos that these bytes boot on the lab's hosts, if any.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let record = qcow2::unpacked(bytes).get(RECORD_OFFSET..)?.strip_prefix(RECORD_TAG)?;
        serde_json::from_slice(record.split(|&byte| byte == 0).next()?).ok()
    }

    pub fn extensions(&self) -> &[String] {
        self.schematic.as_ref().map_or(&[], |schematic| &schematic.extensions)
    }

    pub fn command_line(&self) -> String {
        let own = || self.schematic.iter().flat_map(Schematic::kernel_args).collect();
        [vec![format!("talos.platform={}", self.platform.name())], self.grub_args.clone().unwrap_or_else(own)]
            .concat()
            .join(" ")
    }

    pub fn has_guest_agent(&self) -> bool {
        self.extensions().iter().any(|name| name == "siderolabs/qemu-guest-agent")
    }

    pub fn render(&self, file: &FileName) -> Vec<u8> {
        let mut bytes = vec![0; RECORD_OFFSET];
        // The hosts are amd64, so an image for another architecture boots nothing.
        if file.amd64 {
            bytes.extend(RECORD_TAG);
            bytes.extend(serde_json::to_vec(self).unwrap_or_default());
        }
        bytes.resize((bytes.len() + 1).next_multiple_of(64 << 10), 0);
        let mut put = |offset: usize, part: &[u8]| bytes[offset..offset + part.len()].copy_from_slice(part);
        match file.format {
            Format::Iso => put(ISO_DESCRIPTOR_OFFSET, b"\x01CD001\x01"),
            Format::Raw => put(510, b"\x55\xaa"),
            Format::Qcow2 => bytes = qcow2::qcow2(VIRTUAL_SIZE, &bytes),
        }
        match file.compression {
            Some("gz") => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap_or_default()
            }
            Some("xz") => [XZ_MAGIC, &bytes].concat(),
            Some(_) => [ZSTD_MAGIC, &bytes].concat(),
            None => bytes,
        }
    }
}

/// Undoes real gzip, and the factory's stand-in for zstd, which is the magic number before the plain bytes.
pub fn decompress(method: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    match method {
        "gz" => {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(bytes).take(256 << 20).read_to_end(&mut plain).ok()?;
            Some(plain)
        }
        "zst" => bytes.strip_prefix(ZSTD_MAGIC).map(Vec::from),
        _ => None,
    }
}
