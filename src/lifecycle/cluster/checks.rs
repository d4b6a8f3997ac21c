//! The conditions that a cluster's owner has set on taking a node down.

use super::Permit;
use crate::lifecycle::Error;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::not_yet;

impl Permit<'_> {
    /// Waits until every check holds, and says whether all did at once. If not, the cluster has to be looked at again.
    pub(super) async fn pass_checks(&self, hostname: &str) -> Result<bool, Error> {
        let (rollout, api) = (&self.cluster.rollout, &self.cluster.kubernetes()?);
        let failure = move || async move {
            for (index, check) in rollout.checks.iter().enumerate() {
                if let Err(why) = api.check(check).await {
                    return Some(format!("`rollout.checks[{index}]` does not hold: {why}"));
                }
            }
            None
        };
        if failure().await.is_none() {
            return Ok(true);
        }
        let look = |waited: Waited| async move {
            match failure().await {
                None => Ok(false),
                Some(failure) if waited.time < rollout.check_timeout => Err(not_yet(failure)),
                Some(failure) => {
                    let detail = format!(
                        "{hostname} was left as it is. After {}, {failure}.\n\nMend that, or change the check or \
                         `rollout.check_timeout`, and apply again.",
                        humantime::format_duration(rollout.check_timeout)
                    );
                    Err(Error::refused("A check holds the rollout back", detail).into())
                }
            }
        };
        self.op.wait(format!("the checks to let {hostname} go down")).until(look).await
    }
}
