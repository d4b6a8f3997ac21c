//! The hardware attributes, which every resource that is a VM shares.

mod arguments;
mod choose;
mod claim;
mod disks;
mod firewall;
mod ha;
mod inherit;
mod model;
mod network;
mod parse;
mod placement;
mod record;
mod row;
mod schema;
mod settings;

pub use self::claim::unclaimed_disks;
pub use self::inherit::Inherited;
pub use self::model::{CommonModel, Outputs};
pub use self::network::{GuestNics, NicModel, guest_network};
pub use self::parse::Machine;
pub use self::placement::UNPLACED;
pub use self::schema::{attributes, guest_nics};
