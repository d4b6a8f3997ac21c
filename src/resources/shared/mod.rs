//! The objects that one resource gives and another takes.

mod handle;
pub mod machine_secrets;
pub mod member;
pub mod seed;

pub use self::handle::{
    Handle, SettingsModel, check_pair, check_talos, handle_attribute, handle_fields, parse_handle, server,
    settings_attributes,
};
