//! What every resource needs: reading its values, reaching Proxmox, and reporting.

pub mod change;
mod choices;
mod claims;
mod context;
mod function;
mod input;
pub mod on_host;
pub mod outcome;
pub mod syntax;
pub mod timeouts;
mod values;

pub use self::choices::Choices;
pub use self::claims::{Claim, Claimant, Fate};
pub use self::context::{Context, Settings};
pub use self::function::{list_of_strings, parameter, signature};
pub use self::input::Input;
pub use self::values::{Flag, Number, Text, TextMap, Texts, Unset, field, items, maybe_text, text, text_map, texts};
