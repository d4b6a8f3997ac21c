//! The backup and replication jobs that name a VM. Destroying it takes its id out of them.

use serde::Deserialize;

use super::request::{Request, segments};
use super::{Client, VmId, reply};

#[derive(Deserialize)]
struct Job {
    id: String,
    /// The guests of a backup job, joined with commas, or the one of a replication job.
    #[serde(alias = "guest", default, deserialize_with = "reply::optional_text")]
    vmid: Option<String>,
}

impl Client {
    /// Each as "backup job ID" or "replication job ID". What we may not audit is left out.
    pub async fn jobs_of(&self, vm: VmId) -> Vec<String> {
        let list = async |kind: &str, request: Request| {
            let jobs = self.call::<Vec<Job>>(&request).await.unwrap_or_default();
            let names_it = |job: &Job| job.vmid.iter().flat_map(|ids| ids.split(',')).any(|id| id == vm.to_string());
            Vec::from_iter(jobs.into_iter().filter(names_it).map(|job| format!("{kind} job {}", job.id)))
        };
        let (backups, replicas) = tokio::join!(
            list("backup", Request::get(segments!["cluster", "backup"])),
            list("replication", Request::get(segments!["cluster", "replication"]))
        );
        [backups, replicas].concat()
    }
}
