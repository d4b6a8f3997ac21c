//! Plans and applies for the resources whose VM belongs to no cluster: `talos_proxmox_vm`, and a node without
//! `cluster`.
//!
//! Every model that comes in has its defaults filled in, and the choices that were made at its creation.

pub mod apply;
mod difference;
mod drive;
pub mod hardware;
pub mod plan;
pub mod takeover;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

pub use self::difference::is_settled;
pub use self::drive::complete_drive;
use self::hardware::HardwareModel;
use crate::lifecycle::spec::{Blueprint, VmRef};
use crate::lifecycle::vm::{Discovered, Refreshed};
use crate::resources::shared::member;
use crate::resources::support::timeouts::TimeoutsModel;
use crate::resources::support::{Choices, Input, Text, Texts};

/// What the provider says of a guest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outputs {
    pub address: Text,
    pub creation_id: Text,
    pub change: Text,
    pub drift: Texts,
}

/// A model that describes a guest.
pub trait MachineModel: Clone + Serialize + DeserializeOwned + Send + Sync {
    /// The state of a VM that is taken over, with what it inherits. The error says why this type cannot hold it.
    fn found(found: &Discovered) -> Result<Self, &'static str>;
    fn hardware(&self) -> &HardwareModel;
    fn hardware_mut(&mut self) -> &mut HardwareModel;
    fn timeouts(&self) -> &Value<TimeoutsModel>;
    fn outputs(&self) -> Outputs;
    fn set_outputs(&mut self, outputs: Outputs);
    /// Makes every choice that is still open, except the VM's id.
    fn make_choices(&mut self, choices: &mut Choices<'_>);
    /// Marks what is yet to be chosen as known only after the apply.
    fn leave_choices(&mut self);
    /// Reads a model whose choices are made.
    fn guest(&self, input: &mut Input<'_>) -> Option<Blueprint>;
    /// Takes in what a refresh found besides the hardware.
    fn record(&mut self, _now: &Refreshed) {}
}

/// The guest that a state holds.
pub fn held(diags: &mut Diagnostics, state: &impl MachineModel) -> Option<(Blueprint, VmRef)> {
    takeover::require_read(diags, state)?;
    let mut input = Input::state(diags);
    let guest = state.guest(&mut input)?;
    let vm = member::vm_ref(&mut input, &state.hardware().vm_id, &state.outputs().creation_id)?;
    let mac = guest.vm.hardware.nics.first().map(|nic| nic.mac);
    Some((guest, VmRef { mac, ..vm }))
}

/// Warns of addresses on a guest's NICs that its seed overrules.
fn warn_of_overruled(input: &mut Input<'_>, guest: &Blueprint) {
    let Some(seed) = &guest.seed else { return };
    let own =
        guest.interfaces.get(guest.primary).and_then(|nic| nic.statics().next()).map(|fixed| fixed.address.addr());
    if own.is_some() && seed.has_network && own != seed.address {
        input.at("network").warn(
            "The seed's network applies",
            "has an `address` that the guest never sees, since `nocloud` sets up its network",
        );
    }
    let detail = "has an `address`, but the guest reads only the ISO of `nocloud`, which sets up no network. \
                  Give the seed a `network`";
    input.at("network").require(
        own.is_none() || seed.has_network || guest.drive.is_some(),
        "The address would not apply",
        detail,
    );
}
