//! The life of any VM of ours. `create`, `refresh`, `update` and `delete` are the whole of it for a guest without a
//! cluster, and a node puts Talos and etcd between the same steps.

mod addresses;
mod allocate;
mod boot;
mod check;
mod create;
mod delete;
mod discover;
mod disks;
mod media;
mod migrate;
mod obstacles;
mod prepare;
mod refresh;
mod reshape;
mod search;
mod update;

pub use self::addresses::list_addresses;
pub use self::allocate::{Making, Receipt, allocate, give_way, resume, rival};
pub use self::boot::{await_lease, leased_address};
pub use self::create::{create, creation, exists_already, import_block};
pub use self::delete::{condemn, delete, destroy, forgotten_jobs, left_alone, release_image, require_successor};
pub use self::discover::{Discovered, OtherDisk, discover, other_disks};
pub use self::media::store_seed;
pub use self::obstacles::held_by_snapshots;
pub use self::prepare::{outlast_lock, prepare, way_back};
pub use self::refresh::{Refreshed, look, observe, refresh};
pub use self::reshape::{fit, reshape, set_ha};
pub use self::search::Search;
pub use self::update::{adopt, update};
