//! Whether etcd can spare a control plane, and whether it has that one back.

use super::Machine;
use crate::lifecycle::Error;
use crate::lifecycle::decide::Hold;
use crate::lifecycle::operation::{Setback, not_yet};
use crate::talos::api::{EtcdMember, Node, TalosError};

impl Machine {
    /// Succeeds if `node` may go down, with whether it serves etcd. One that does not is no loss to any quorum.
    pub(super) async fn check_can_be_spared(&self, node: &Node) -> Result<bool, Setback> {
        if !serves_etcd(node).await? {
            return Ok(false);
        }
        if let Some(alarm) = node.etcd_status().await.map_err(not_yet)?.alarms.pop_first() {
            let detail = format!("The node stays up, since {}.", Hold::Alarm(alarm));
            return Err(Error::refused("etcd has an alarm", detail).into());
        }
        for member in node.etcd_members().await.map_err(not_yet)? {
            if let Err(why) = self.check_member(&member).await {
                let name = if member.hostname.is_empty() { "a new member" } else { &member.hostname };
                return Err(Setback::NotYet(format!("{name} is not well: {why}")));
            }
        }
        Ok(true)
    }

    async fn check_member(&self, member: &EtcdMember) -> Result<(), String> {
        if member.is_learner {
            return Err("it is still catching up".to_owned());
        }
        let mut verdict = Err("it has no address".to_owned());
        for &address in &member.addresses {
            let check = async { check_serves(&self.peer(address.into()).await?, &["etcd"]).await };
            verdict = check.await.map_err(|setback| match setback {
                Setback::NotYet(why) | Setback::Queued(why) => why,
                Setback::Final(error) => error.to_string(),
            });
            if verdict.is_ok() {
                break;
            }
        }
        verdict
    }
}

/// Whether it counts towards a quorum. Its health check lags, so a member that merely runs is asked too.
pub async fn serves_etcd(node: &Node) -> Result<bool, TalosError> {
    Ok(match node.services().await?.iter().find(|service| service.id == "etcd" && service.state == "Running") {
        Some(etcd) => etcd.healthy || node.etcd_status().await.is_ok_and(|status| status.has_leader),
        None => false,
    })
}

/// Succeeds if these services are healthy, and its etcd follows a leader. An etcd that is starting fails with any status.
pub async fn check_serves(node: &Node, wanted: &[&str]) -> Result<(), Setback> {
    let services = node.services().await.map_err(not_yet)?;
    if let Some(id) = wanted.iter().find(|id| !services.iter().any(|service| service.id == **id && service.healthy)) {
        return Err(Setback::NotYet(format!("its {id} is not healthy")));
    }
    match node.etcd_status().await.map_err(not_yet)?.has_leader {
        true => Ok(()),
        false => Err(Setback::NotYet("its etcd has no leader".to_owned())),
    }
}
