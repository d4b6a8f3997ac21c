//! Looking at a VM without waiting and without writing.

use super::{VmRef, VmSpec};
use crate::lifecycle::fleet::{Found, Lookup};
use crate::lifecycle::{Datacenter, Error};

/// A VM as it is now.
pub struct Observed {
    /// In the terms that it was described in.
    pub spec: VmSpec,
    pub(in crate::lifecycle) found: Found,
}

/// `None` only for a VM that is proven gone. In the usual case it costs one call beyond the shared listing.
pub(in crate::lifecycle) async fn look(
    dc: &Datacenter,
    wanted: &VmRef,
    known: &VmSpec,
) -> Result<Option<Observed>, Error> {
    let guests = dc.inventory.guests().await?;
    let Lookup::Present(found) = dc.index.locate_in(&dc.proxmox.brief(), &guests, wanted, false).await? else {
        return Ok(None);
    };
    let Found { vm, guest, config, notes } = &*found;
    let hardware = known.hardware.observe(config);
    let spec = VmSpec {
        host: vm.host.clone(),
        id: Some(vm.id),
        notes: notes.text.clone(),
        pool: guest.pool.clone(),
        firewall: if hardware.filtered { vm.firewall().await? } else { None },
        // The listing lags, so it is believed only when it says what is expected.
        started: (known.started && guest.was_running()) || vm.is_running().await?,
        hardware,
    };
    Ok(Some(Observed { spec, found: *found }))
}
