//! Work on every node of a cluster, whichever state holds it.

mod bootstrap;
mod bring_up;
mod conduct;
mod handover;
mod reboots;
mod upgrade;
mod upkeep;

pub use self::bring_up::{Roster, WaitFor, converge};
pub use self::handover::hand_over;
pub use self::reboots::{outage, reboot};
pub use self::upkeep::{defragment, snapshot};
