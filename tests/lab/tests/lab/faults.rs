//! Injected faults.

use std::time::Duration;

use talos_lab::{Effect, Options, Rule};

use crate::client::{Client, until};

const CREATE: &str = "POST /nodes/pve1/qemu";

#[test]
fn a_rule_skips_counts_and_keeps_to_its_host() {
    let api = Client::start(Options::default());
    api.lab.inject(Rule::proxmox("GET", "/version").on("pve2").skip(1).times(2), Effect::refuse(596, "Broken pipe"));
    let status = |host| api.call(&format!("GET /nodes/{host}/version"), &[]).status;
    assert_eq!(["pve2", "pve1", "pve2", "pve2", "pve2"].map(status), [200, 200, 596, 596, 200]);
}

#[test]
fn a_seeded_share_hits_the_same_calls_every_time() {
    let api = Client::start(Options::default());
    let run = || {
        api.lab.clear_faults();
        api.lab.inject(Rule::proxmox("*", "").share(0.5, 7), Effect::refuse(595, "No route to host"));
        [(); 16].map(|()| api.call("GET /version", &[]).status)
    };
    let first = run();
    assert!(first.contains(&200) && first.contains(&595));
    assert_eq!(run(), first);
}

#[test]
fn a_failed_task_does_nothing_and_a_dropped_reply_hides_what_was_done() {
    let api = Client::start(Options::default());
    api.lab.inject(Rule::proxmox("POST", "/qemu$").times(1), Effect::fail_task("no space left"));
    api.lab.inject(Rule::proxmox("POST", "/qemu$").times(1), Effect::DropReply);
    assert_eq!(api.task(CREATE, &[("vmid", "100")]), "unable to create VM 100 - no space left");
    assert!(api.lab.vms().is_empty());
    assert!(api.try_send(api.request(CREATE).form(&[("vmid", "100")])).is_err());
    until("the VM exists", || api.lab.report().vms_created == 1);
}

#[test]
fn a_held_call_runs_on_release_although_its_client_has_gone() {
    let api = Client::start(Options::default());
    let fault = api.lab.inject(Rule::proxmox("POST", "/qemu$"), Effect::Hold);
    let impatient = api.request(CREATE).form(&[("vmid", "100")]).timeout(Duration::from_secs(2));
    assert!(api.try_send(impatient).unwrap_err().is_timeout());
    assert!(fault.wait_until_hit(Duration::from_secs(10)) && api.lab.vms().is_empty());
    fault.release();
    until("the VM exists", || api.lab.report().vms_created == 1);
}

#[test]
fn a_call_of_one_run_is_found_again_in_another_with_other_ids() {
    let run = |api: &Client, id: &str| {
        api.task(CREATE, &[("vmid", id), ("name", "web")]);
        let config = format!("/nodes/pve1/qemu/{id}/config");
        let read = || api.call(&format!("GET {config}"), &[]).status;
        [read(), read(), api.call(&format!("PUT {config}"), &[("cores", "2")]).status, read(), read()]
    };
    let first = Client::start(Options::default());
    first.lab.take_calls();
    run(&first, "100");
    let calls = Vec::from_iter(first.lab.take_calls().into_iter().filter(|call| call.path.ends_with("/config")));
    let expected = ["GET /nodes/{node}/qemu/{vmid}/config web#1", "PUT /nodes/{node}/qemu/{vmid}/config web#0"];
    assert_eq!([calls[0].to_string(), calls[1].to_string()], expected.map(|call| format!("Proxmox {call}")));
    assert_eq!(calls.len(), 3);

    let second = Client::start(Options::default());
    second.lab.take_calls();
    second.lab.inject(Rule::call(&calls[2]), Effect::refuse(500, "no"));
    assert_eq!(run(&second, "207"), [200, 200, 200, 500, 200]);
}
