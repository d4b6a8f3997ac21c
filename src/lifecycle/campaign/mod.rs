//! Work on every node of a cluster, whichever state holds it.

mod bootstrap;
mod bring_up;
mod conduct;
mod upgrade;

pub use self::bring_up::{Roster, WaitFor, converge};
pub use self::upgrade::version_obstacle;
