//! What changes while a worker is looked at for the last time before it goes down.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use talos_lab::{Effect, Fault, Lab, Rule};

use super::{Scene, apply};

const PATIENCE: Duration = Duration::from_secs(120);

/// Edits `w-1` so that it has to restart, and lets `meddle` begin while its drain is held up.
fn during_drain(meddle: impl FnOnce(&Lab, Fault) + Send, run: impl FnOnce(&mut Scene)) -> Scene {
    let mut scene = Scene::of(1, 2);
    let lab = scene.lab.clone();
    let drain = lab.inject(Rule::kubernetes("GET", "/pods").times(1), Effect::Hold);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(drain.wait_until_hit(PATIENCE));
            meddle(&lab, drain)
        });
        run(scene.set("w-1", "cores", json!(4)));
    });
    scene
}

/// Lets the drain end, and holds back Proxmox's answer in the look that follows.
fn hold_look(lab: &Lab, drain: Fault) -> Fault {
    let look = lab.inject(Rule::proxmox("GET", "/pending").on("w-1").times(1), Effect::HoldReply);
    drain.release();
    assert!(look.wait_until_hit(PATIENCE));
    look
}

#[test]
fn etcd_is_read_again_when_proxmox_has_been_slow() {
    let meddle = |lab: &Lab, drain| {
        let look = hold_look(lab, drain);
        sleep(Duration::from_millis(500));
        lab.fill_etcd("cp-1");
        sleep(Duration::from_secs(2));
        look.release();
    };
    let scene = during_drain(meddle, |scene| drop(scene.fails(apply(), "etcd has the alarm NOSPACE")));
    assert_eq!(scene.restarts("w-1"), 0);
}

#[test]
fn notes_that_have_changed_since_the_look_are_not_written_over() {
    let meddle = |lab: &Lab, drain| {
        let look = hold_look(lab, drain);
        let stop = lab.inject(Rule::proxmox("POST", "/status/shutdown").times(1), Effect::Hold);
        lab.edit_notes(lab.vm("w-1").unwrap().id, |notes| format!("Ask before you move it.\n\n{notes}"));
        look.release();
        assert!(stop.wait_until_hit(PATIENCE));
        let notes = lab.vm("w-1").unwrap().config["description"].clone();
        stop.release();
        assert!(notes.starts_with("Ask before you move it.") && notes.contains("restarting"), "{notes}");
    };
    during_drain(meddle, |scene| _ = scene.succeeds(apply()));
}

#[test]
fn a_vm_that_has_left_its_host_is_found_although_that_hangs() {
    let meddle = |lab: &Lab, drain: Fault| {
        let vm = lab.vm("w-1").unwrap();
        lab.migrate_vm("w-1", if vm.host == "pve3" { "pve2" } else { "pve3" });
        lab.inject(Rule::proxmox("GET", &format!("/nodes/{}/qemu/{}/pending", vm.host, vm.id)), Effect::Hold);
        drain.release();
    };
    // The judge would take that migration for the provider's.
    let scene = during_drain(meddle, |scene| {
        let (plan, config) = (scene.plan(), scene.drafts.written.clone());
        let error = scene.driver.apply(&config, &plan, None).unwrap_err();
        assert!(error.contains("would now take a migration"), "{error}");
    });
    assert_eq!(scene.restarts("w-1"), 0);
}
