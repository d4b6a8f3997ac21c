//! The objects that one resource gives and another takes.

mod contents;
mod handle;
pub mod machine_secrets;
pub mod member;
pub mod placement;
pub mod seed;

pub use self::contents::Contents;
pub use self::handle::{
    AccessModel, Handle, SettingsModel, borrow_secrets, check_pair, check_talos, handle_attribute, handle_fields,
    parse_handle, server, settings_attributes,
};
