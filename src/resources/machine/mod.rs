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
pub mod plan;
pub mod takeover;

use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tf_provider::value::Value;

pub use self::claims::claim;
pub use self::described::{Described, held};
pub use self::difference::is_settled;
pub use self::drive::complete_drive;
pub use self::effects::with_rules;
use self::hardware::HardwareModel;
use crate::lifecycle::spec::Drift;
use crate::lifecycle::vm::{Discovered, Refreshed};
use crate::resources::shared::Handle;
use crate::resources::support::timeouts::TimeoutsModel;
use crate::resources::support::{Choices, Context, Input, Text, TextMap, Texts};

/// What the provider says of a guest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outputs {
    pub address: Text,
    pub creation_id: Text,
    pub change: Text,
    pub drift: Texts,
    /// What `drift` says in words. It is kept as private data, from the refresh through the plan to the apply.
    #[serde(skip)]
    pub seen: Vec<Drift>,
}

impl Outputs {
    /// Where the guest was last seen.
    pub fn last_address(&self) -> Option<IpAddr> {
        self.address.as_deref_option()?.parse().ok()
    }
}

/// A model that describes a guest.
pub trait MachineModel: Clone + Serialize + DeserializeOwned + Send + Sync {
    /// The state of a VM that is taken over, with what it inherits. The error says why this type cannot hold it.
    fn found(found: &Discovered) -> Result<Self, &'static str>;
    fn hardware(&self) -> &HardwareModel;
    fn hardware_mut(&mut self) -> &mut HardwareModel;
    fn timeouts(&self) -> &Value<TimeoutsModel>;
    fn inherited(&self) -> &TextMap;

    fn outputs(&self) -> &Outputs;

    fn outputs_mut(&mut self) -> &mut Outputs;

    /// Its `cluster`, and what it calls itself.
    fn membership(&self) -> (&Value<Handle>, &Text) {
        (&Value::Null, &self.hardware().name)
    }
    /// Makes every choice that is still open, except the VM's id.
    fn make_choices(&mut self, choices: &mut Choices<'_>);
    /// Marks what is yet to be chosen as known only after the apply.
    fn leave_choices(&mut self);
    /// Reads a model whose choices are made.
    fn describe(&self, input: &mut Input<'_>, context: &Context) -> Option<Described>;
    /// Takes in what a refresh found besides the hardware.
    fn record(&mut self, now: &Refreshed);

    /// Sets its outputs, and whatever follows from them. It is not `described` while part of it is unknown.
    fn publish(&mut self, outputs: Outputs, _described: Option<&Described>) {
        *self.outputs_mut() = outputs;
    }

    /// Whether the secrets of its cluster, if it has one, are to be had now.
    fn has_secrets(&self, context: &Context) -> bool {
        let (cluster, _) = self.membership();
        cluster.is_null() || cluster.iter().any(|handle| handle.has_secrets(context))
    }
}
