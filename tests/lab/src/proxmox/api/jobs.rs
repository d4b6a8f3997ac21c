//! Backup and replication jobs. They are listed, and never run.

use serde_json::{Value, json};

use super::Handler::Read;
use super::Route;
use crate::world::World;

/// A job for one VM.
pub struct Job {
    pub id: String,
    pub vm: u32,
    pub is_replication: bool,
}

pub const ROUTES: &[Route] = &[
    Route::new("GET /cluster/backup", Read(|world, _| Ok(list(world, false)))).needs("/", "Sys.Audit"),
    Route::new("GET /cluster/replication", Read(|world, _| Ok(list(world, true)))),
];

fn list(world: &World, is_replication: bool) -> Value {
    let jobs = world.pve.jobs.iter().filter(|job| job.is_replication == is_replication);
    let entry = |Job { id, vm, .. }: &Job| match is_replication {
        true => json!({ "id": id, "type": "local", "guest": vm }),
        false => json!({ "id": id, "type": "vzdump", "vmid": vm.to_string() }),
    };
    jobs.map(entry).collect()
}
