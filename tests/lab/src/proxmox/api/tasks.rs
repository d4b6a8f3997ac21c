//! Following and stopping tasks.

use serde_json::{Value, json};

use super::Handler::{Read, ReadEnvelope};
use super::{Route, sparse};
use crate::Pve;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result};
use crate::proxmox::params::Kind::{OneOf, Text};
use crate::proxmox::params::{COUNT, Field, VMID, matches, optional};
use crate::proxmox::task::Record;
use crate::world::World;

const NO_TASK: &str = "no such task";
const PAGE: &[Field] = &[optional("start limit", COUNT)];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/tasks", ReadEnvelope(list)).takes(&[
        PAGE,
        &[
            optional("vmid", VMID),
            optional("source", OneOf(&["archive", "active", "all"])),
            optional("typefilter", Text),
        ],
    ]),
    Route::new("GET /nodes/{node}/tasks/{upid}/status", Read(status)),
    Route::new("GET /nodes/{node}/tasks/{upid}/log", ReadEnvelope(log)).takes(&[PAGE]),
    Route::new("DELETE /nodes/{node}/tasks/{upid}", Read(stop)),
];

/// Only the host named in the UPID knows the task. Another user's takes `privilege`.
fn find<'a>(world: &'a World, call: &Call, privilege: &str) -> Result<&'a Record> {
    if !matches("UPID:[^:]+(:[0-9A-Fa-f]{8,9}){3}:[^:]+:[^:]*:[^:]+:", call.text("upid")) {
        return Err(ApiError::parameter("upid", "unable to parse worker upid"));
    }
    let task = world.pve.tasks.iter().find(|task| task.upid == call.text("upid") && task.host == call.host());
    let task = task.ok_or_else(|| ApiError::parameter("upid", NO_TASK))?;
    if task.user != call.caller.id {
        call.caller.need(&format!("/nodes/{}", task.host), privilege)?;
    }
    Ok(task)
}

/// Only the list of running tasks has a token's whole id as the user.
fn describe(task: &Record, names_token: bool) -> Value {
    let apart = task.user.split_once('!').filter(|_| names_token);
    json!({
        "upid": task.upid,
        "node": task.host,
        "type": task.kind,
        "id": task.id,
        "user": apart.map_or(&*task.user, |(user, _)| user),
        "tokenid": apart.map(|(_, token)| token),
        "starttime": task.started,
    })
}

fn page(call: &Call, rows: Vec<Value>) -> Value {
    let (total, limit) = (rows.len(), Some(call.number("limit").unwrap_or(50)).filter(|&limit| limit > 0));
    let rows = rows.into_iter().skip(call.number("start").unwrap_or(0)).take(limit.unwrap_or(usize::MAX));
    sparse(json!({ "data": Vec::from_iter(rows), "total": (total > 0).then_some(total) }))
}

fn list(world: &World, call: &Call) -> Result<Value> {
    let source = call.get("source").unwrap_or("archive");
    let tasks = world.pve.tasks.iter().rev().filter(|task| {
        task.host == call.host()
            && (task.user == call.caller.id || call.caller.may("Sys.Audit"))
            && (source == "all" || (source == "active") == task.ended.is_none())
            && call.get("vmid").is_none_or(|id| id == task.id)
            && call.get("typefilter").is_none_or(|kind| kind == task.kind)
    });
    let row = |task: &Record| {
        let mut row = describe(task, task.ended.is_some());
        row["status"] = task.ended.as_ref().map_or("RUNNING", |(status, _)| status).into();
        row["endtime"] = task.ended.as_ref().map(|(_, at)| *at).into();
        sparse(row)
    };
    Ok(page(call, tasks.map(row).collect()))
}

fn status(world: &World, call: &Call) -> Result<Value> {
    let task = find(world, call, "Sys.Audit")?;
    let mut status = describe(task, true);
    status["status"] = if task.ended.is_some() { "stopped" } else { "running" }.into();
    status["exitstatus"] = task.ended.as_ref().map(|(status, _)| status.as_str()).into();
    Ok(sparse(status))
}

fn log(world: &World, call: &Call) -> Result<Value> {
    let log = match find(world, call, "Sys.Audit") {
        Err(error) if error.parameters.values().any(|why| why == NO_TASK) => {
            let line = json!({ "n": 1, "t": "unable to open file - No such file or directory" });
            return Ok(json!({ "data": if world.pve.release == Pve::V8 { line } else { json!([line]) }, "total": 1 }));
        }
        task => &task?.log,
    };
    let lines = log.iter().map(String::as_str).chain(log.is_empty().then_some("no content"));
    Ok(page(call, lines.zip(1..).map(|(line, n)| json!({ "n": n, "t": line })).collect()))
}

fn stop(world: &World, call: &Call) -> Result<Value> {
    find(world, call, "Sys.Modify")?.killed.cancel();
    Ok(Value::Null)
}
