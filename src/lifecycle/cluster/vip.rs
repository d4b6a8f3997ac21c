//! Moving the VIP off a control plane that goes.
//!
//! Its holder is elected through etcd for 60 seconds at a time, and resigns through its own member. One that leaves etcd
//! first can no longer do that, and the API is away until the minute is over.

use std::net::IpAddr;
use std::time::Duration;

use super::versions;
use crate::lifecycle::Error;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::Applying;

/// A little more than it takes if the holder does not resign at all.
const PATIENCE: Duration = Duration::from_secs(75);

/// Has the node at `address` give the VIP up for good, and waits for the API to answer from elsewhere.
pub async fn hand_over(op: &Operation, cluster: &ClusterSpec, address: IpAddr) -> Result<(), Error> {
    let Some(vip) = cluster.settings.vip else { return Ok(()) };
    op.step("giving up the VIP");
    let (node, api) = (versions::read(cluster, address).await?, &cluster.kubernetes()?);
    if !node.api.apply(&node.config.without_vips().to_yaml(), Applying::Now).await? {
        return Ok(());
    }
    let node = &node.api;
    let look = |waited: Waited| async move {
        let seen = match node.addresses().await {
            Ok(addresses) if addresses.contains(&vip) => Some("it still has the address".to_owned()),
            _ => api.check_ready().await.err().map(|error| error.to_string()),
        };
        seen.filter(|_| waited.is_within(PATIENCE)).map_or(Ok(()), |seen| Err(not_yet(seen)))
    };
    op.wait("another control plane to take the VIP").until(look).await
}
