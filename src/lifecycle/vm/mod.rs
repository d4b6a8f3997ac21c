//! The life of any VM of ours, whatever runs in it.

mod allocate;
mod check;
mod create;
mod delete;
mod discover;
mod refresh;
mod reshape;
mod update;

pub use self::allocate::{Receipt, allocate};
pub use self::create::create;
pub use self::delete::{data_at_stake, delete, destroy, guard_data};
pub use self::discover::{Discovered, OtherDisk, discover};
pub use self::refresh::{Observed, Refreshed, UNMARKED, look, refresh};
pub use self::reshape::{fit, reshape};
pub use self::update::{Restarts, adopt, update};
