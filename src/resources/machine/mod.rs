//! Plans and applies for every resource that is a VM: `talos_proxmox_vm`, and a node with or without `cluster`.
//!
//! Every model that comes in has its defaults filled in, and the choices that were made at its creation.

pub mod apply;
mod claims;
mod described;
mod difference;
mod drive;
mod edit;
mod effects;
pub mod hardware;
mod list;
mod placement;
pub mod plan;
pub mod takeover;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tf_provider::value::Value;

pub use self::claims::claim;
pub use self::described::{Described, held};
pub use self::difference::is_settled;
pub use self::drive::complete_drive;
pub use self::effects::with_rules;
use self::hardware::CommonModel;
pub use self::hardware::Outputs;
pub use self::list::MachineList;
use crate::lifecycle::vm::{Discovered, Refreshed};
use crate::resources::shared::Handle;
use crate::resources::support::{Choices, Context, Input, Text};

/// A model that describes a guest.
pub trait MachineModel: Clone + Serialize + DeserializeOwned + Send + Sync {
    /// The state of a VM that is taken over, with what it inherits. The error says why this type cannot hold it.
    fn found(found: &Discovered) -> Result<Self, &'static str>;
    fn common(&self) -> &CommonModel;
    fn common_mut(&mut self) -> &mut CommonModel;

    /// Its `cluster`, and what it calls itself.
    fn membership(&self) -> (&Value<Handle>, &Text) {
        (&Value::Null, &self.common().name)
    }
    /// Gives a host and addresses that are yet to be chosen stand-ins.
    fn stand_in(&mut self) {
        let cluster = self.membership().0.clone();
        self.common_mut().stand_in(&cluster);
    }

    /// Makes every choice that is still open, except the VM's id, its host and its addresses.
    fn make_choices(&mut self, choices: &mut Choices<'_>);
    /// Marks what is yet to be chosen as known only after the apply.
    fn leave_choices(&mut self) {
        self.common_mut().defer_choices();
    }
    /// Reads a model whose choices are made.
    fn describe(&self, input: &mut Input<'_>, context: &Context) -> Option<Described>;
    /// Takes in what a refresh found besides the hardware.
    fn record(&mut self, now: &Refreshed);

    /// Sets its outputs, and whatever follows from them. It is not `described` while part of it is unknown.
    fn publish(&mut self, outputs: Outputs, described: Option<&Described>);

    /// A state with what it inherits.
    fn restored(mut self) -> Self {
        self.common_mut().edit_inheritance(|common, inherited| common.take_inherited(inherited));
        self
    }

    /// As a plan holds it. Its inheritance `is_open` while an unknown may yet turn out to be null, and so inherit.
    fn planned(mut self, is_open: bool) -> Self {
        self = self.stored();
        if is_open {
            self.common_mut().inherited = Value::Unknown;
        }
        self
    }

    /// As a state holds it.
    fn stored(mut self) -> Self {
        self.common_mut().edit_inheritance(CommonModel::store_inherited);
        self
    }

    /// Whether the secrets of its cluster, if it has one, are to be had now.
    fn has_secrets(&self, context: &Context) -> bool {
        let (cluster, _) = self.membership();
        cluster.is_null() || cluster.iter().any(|handle| handle.has_secrets(context))
    }
}
