//! ApplyConfiguration, whose modes mean something different in nearly every release.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tonic::Status;

use super::wire::{Applied, ApplyMode, ApplyRequest};
use super::{Answer, Call, Reply, gone};
use crate::Event;
use crate::talos::config::Rejection;
use crate::talos::sequence::{Ending, Step};
use crate::talos::{Config, Stage};
use crate::world::World;

/// The settings under `machine` that up to 1.13 take effect without a reboot.
const LIVE: &str = "ca acceptedCAs time certSANs install network sysfs sysctls logging controlPlane kubelet kernel \
    registries pods seccompProfiles nodeAnnotations nodeLabels nodeTaints";
const LIVE_FEATURES: &str = "kubernetesTalosAPIAccess kubePrism hostDNS imageCache nodeAddressSortAlgorithm";

pub fn apply(call: &Call) -> Answer {
    let request: ApplyRequest = call.request()?;
    let applied = call.sim.change(|world| {
        let os = world.os(call.vm).ok_or_else(gone)?;
        let minor = os.version().minor;
        if request.mode() == ApplyMode::Reboot && minor >= 14 && os.config.is_some() {
            return Err(Status::unimplemented(
                "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead",
            ));
        }
        let (old, new) = (os.config.clone(), Config::load(&String::from_utf8_lossy(&request.data), os.version()));
        if new.is_err() {
            world.ledger.refused_applies.push(world.node_name(call.vm));
        }
        let new = new.map_err(|why| match why {
            Rejection::Unreadable(why) if old.is_none() && minor <= 12 => {
                Status::unknown(format!("failed to parse config: {why}"))
            }
            Rejection::Unreadable(why) => Status::invalid_argument(why),
            Rejection::Invalid(why) => Status::invalid_argument(format!("configuration validation failed: {why}")),
        })?;
        let applied = match (old, new) {
            (None, new) => in_maintenance(world, call.vm, &request, new),
            (Some(old), Some(new)) => reconfigure(world, call.vm, &request, old, new),
            (Some(_), None) => {
                Err(Status::invalid_argument("the applied machine configuration doesn't contain v1alpha1 config"))
            }
        }?;
        if !request.dry_run {
            world.record(call.vm, |node| Event::ConfigApplied { node });
        }
        Ok(applied)
    })?;
    Ok(Reply::item(applied))
}

fn in_maintenance(
    world: &mut World,
    vm: u32,
    request: &ApplyRequest,
    config: Option<Arc<Config>>,
) -> Result<Applied, Status> {
    let due = Instant::now() + world.beat();
    let os = world.os_mut(vm).ok_or_else(gone)?;
    let unsupported = |mode| {
        Status::unimplemented(format!("apply configuration --mode='{mode}' is not supported in maintenance mode"))
    };
    let applied = match (os.version().minor, request.mode()) {
        (..=12, ApplyMode::NoReboot) => return Err(unsupported("no-reboot")),
        (..=12, ApplyMode::Staged) => return Err(unsupported("staged")),
        (..=12, _) => Applied::default(),
        (_, ApplyMode::Auto | ApplyMode::Reboot) => outcome(ApplyMode::NoReboot),
        (_, mode) => outcome(mode),
    };
    match config.filter(|_| !request.dry_run) {
        Some(config) if request.mode() == ApplyMode::Staged => world.save_config(vm, config),
        Some(config) => os.next_step = Some((due, Step::Adopt(config))),
        None => {}
    }
    Ok(applied)
}

fn reconfigure(
    world: &mut World,
    vm: u32,
    request: &ApplyRequest,
    old: Arc<Config>,
    new: Arc<Config>,
) -> Result<Applied, Status> {
    let os = world.os_mut(vm).ok_or_else(gone)?;
    if os.stage == Stage::Rebooting && os.version().minor == 13 {
        return Err(Status::failed_precondition(
            "configuration was already applied and node is rebooting, \
             cannot apply more configuration changes until next reboot",
        ));
    }
    let needs_reboot = os.version().minor <= 13 && read_at_boot(&old.v1alpha1) != read_at_boot(&new.v1alpha1);
    let mode = match request.mode() {
        ApplyMode::Auto if needs_reboot => ApplyMode::Reboot,
        ApplyMode::Auto => ApplyMode::NoReboot,
        ApplyMode::NoReboot | ApplyMode::Try if needs_reboot => {
            let diff = diff(&old.text, &new.text);
            return Err(Status::invalid_argument(format!(
                "this config change can't be applied in immediate mode\ndiff:\n{diff}"
            )));
        }
        mode => mode,
    };
    let rollback = os.rollback.take();
    let mut applied = outcome(mode);
    if request.dry_run {
        os.rollback = rollback.filter(|_| mode == ApplyMode::Try);
        let (details, diff) = (applied.mode_details, diff(&old.text, &new.text));
        applied.mode_details = format!("Dry run summary:\n{details} (skipped in dry-run).\n\nConfig diff:\n\n{diff}");
        return Ok(applied);
    }

    if mode == ApplyMode::Try {
        let millis = request
            .try_mode_timeout
            .map_or(60_000, |t| t.seconds.clamp(0, 86_400) * 1000 + i64::from(t.nanos) / 1_000_000);
        let due = Instant::now() + Duration::from_millis(millis.unsigned_abs());
        os.rollback = Some((due, rollback.map_or(old, |(_, earlier)| earlier)));
    } else {
        world.save_config(vm, new.clone());
    }
    match mode {
        ApplyMode::Reboot => drop(world.begin_sequence(vm, Ending::Reboot { kexec: true })),
        ApplyMode::Staged => {}
        _ => world.activate_config(vm, new),
    }
    Ok(applied)
}

fn outcome(mode: ApplyMode) -> Applied {
    let details = match mode {
        ApplyMode::Reboot => "Applied configuration with a reboot",
        ApplyMode::Staged => "Staged configuration to be applied after the next reboot",
        _ => "Applied configuration without a reboot",
    };
    Applied { mode: mode.into(), mode_details: details.into() }
}

/// What is left of the legacy document without the settings that can change live.
fn read_at_boot(v1alpha1: &Value) -> Value {
    let mut machine = v1alpha1["machine"].clone();
    for (pointer, live) in [("/features", LIVE_FEATURES), ("", LIVE)] {
        if let Some(settings) = machine.pointer_mut(pointer).and_then(Value::as_object_mut) {
            settings.retain(|key, _| !live.split_whitespace().any(|name| name == key));
        }
    }
    let mut rest = json!({"machine": machine, "version": v1alpha1["version"], "persist": v1alpha1["persist"]});
    drop_zeros(&mut rest);
    rest
}

/// Go cannot tell an empty string or a 0 from a field that is not set. In a map it can.
fn drop_zeros(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && *field != "" && *field != 0);
            fields.retain(|key, field| key != "baseRuntimeSpecOverrides" || *field != json!({}));
            let structs =
                fields.iter_mut().filter(|(key, _)| !["env", "baseRuntimeSpecOverrides"].contains(&key.as_str()));
            structs.for_each(|(_, field)| drop_zeros(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_zeros),
        _ => {}
    }
}

/// The changed lines with the `machine.token` line for context. Talos's diffs can show secrets, so the lab's always
/// do: a client that prints one is caught.
fn diff(old: &str, new: &str) -> String {
    let only_in = |text: &str, other: &str, sign| {
        Vec::from_iter(
            text.lines().filter(|line| other.lines().all(|o| o != *line)).map(|line| format!("{sign}{line}\n")),
        )
    };
    let changes = [only_in(old, new, '-'), only_in(new, old, '+')].concat().concat();
    let context = new.lines().find(|line| line.trim_start().starts_with("token:")).unwrap_or_default();
    if changes.is_empty() { "No changes.".into() } else { format!("--- a\n+++ b\n {context}\n{changes}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A v1alpha1 document with the sections of `path`, and perhaps a value there.
    fn document(path: &str, value: Option<Value>) -> Value {
        let mut document = json!({"version": "v1alpha1", "machine": {}, "cluster": {}});
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap_or_default();
        let section = keys.fold(&mut document, |node, key| match key {
            "[]" => {
                *node = json!([{}]);
                &mut node[0]
            }
            key => &mut node[key],
        });
        let mut fields = section.as_object().cloned().unwrap_or_default();
        fields.remove(last);
        fields.extend(value.map(|value| (last.to_owned(), value)));
        *section = fields.into();
        document
    }

    #[test]
    fn an_edit_needs_a_reboot_where_talos_says_so() {
        let rows = include_str!("../../../data/reboots.tsv").lines().skip(1);
        let mut disputed = Vec::new();
        for row in rows.map(|line| Vec::from_iter(line.split('\t'))) {
            let (path, with) = (row[0], |value| document(row[0], value));
            if path.starts_with(char::is_uppercase) {
                assert!(!row.contains(&"reboot"), "the lab looks only at v1alpha1, and {path} needs a reboot");
                continue;
            }
            let one = Some(if row[1] == "-" && row[4] == "-" { json!({}) } else { json!("a") });
            let edits = [
                (document("none", None), with(one.clone())),
                (with(None), with(one.clone())),
                (with(one), with(Some(json!("b")))),
                (with(None), with(row[1].parse().ok())),
            ];
            for (column, ((old, new), theirs)) in edits.iter().zip(&row[2..]).enumerate() {
                if *theirs != "-" && (*theirs == "reboot") != (read_at_boot(old) != read_at_boot(new)) {
                    disputed.push(format!("{path}, edit {column}: {theirs}"));
                }
            }
        }
        assert_eq!(disputed, [""; 0]);
    }
}
