//! Machine configs: generated, patched, validated and written as Talos itself does, without running Talos's code.
//!
//! Two versions matter. The *contract* selects what is generated. The *release* is the Talos that reads the config: it
//! decides which keys exist, and how they are read, merged, quoted and checked. `docs/guides/machine-config.md` has
//! the rules.
//!
//! [`render`] does the whole job for a node. [`Generator`] and [`Config`] are its steps, with none of its policy.

mod access;
mod address;
mod addressing;
mod arguments;
mod cel;
mod command_line;
mod component;
mod decode;
mod delete;
mod difference;
mod document;
mod encode;
mod facts;
mod generate;
mod json_patch;
mod labels;
mod manifests;
mod masked;
mod merge;
mod owned;
mod patch;
mod problem;
mod release;
mod removed;
mod render;
mod scalar;
mod schema;
mod settings;
mod text;
mod trust;
mod units;
mod validate;

pub use self::cel::DiskSelector;
pub use self::manifests::Objects;
pub use access::spelled;
pub use component::Component;
pub use difference::Difference;
pub use document::Config;
use document::Document;
pub use generate::Generator;
pub use labels::{Taint, check_label, check_taint_key, worker_may_set_label};
pub use patch::check_patches;
pub use problem::{Findings, Problem};
pub use release::Release;
pub use render::{Rendered, render};
pub use settings::{ClusterSettings, Cni, Link, LinkRef, NodeSettings, Role};
pub use text::{patch_text, reads_alike};
pub use trust::Trust;
