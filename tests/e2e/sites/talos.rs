//! What Talos, etcd and the image factory do otherwise than one would think.

use serde_json::{Value, json};
use talos_lab::{Effect, Rule};

use crate::driver::{CLUSTER, Flags};
use crate::promises::{Scene, apply, replacing};
use crate::soak::edits::patch;
use crate::soak::story::Apply;

fn on_talos(version: &str, control_planes: usize, workers: usize) -> Scene {
    let mut scene = Scene::unbuilt(control_planes, workers);
    scene.set(CLUSTER, "talos_version", json!(version)).set(CLUSTER, "kubernetes_version", json!("1.32.3"));
    scene
}

fn only(node: &str) -> Apply {
    Apply { flags: Flags { target: Some(node.into()), ..Flags::default() }, ..apply() }
}

#[test]
fn a_control_plane_goes_back_across_an_etcd_minor_only_while_its_data_allows() {
    let mut scene = on_talos("1.10.9", 3, 0);
    scene.settles().set(CLUSTER, "talos_version", json!("1.11.6")).succeeds(only("cp-1"));
    scene.set(CLUSTER, "talos_version", json!("1.10.9")).plans("cp-1", "downgrade Talos 1.11.6 -> 1.10.9").settles();

    scene.set(CLUSTER, "talos_version", json!("1.11.6")).settles();
    scene
        .set(CLUSTER, "talos_version", json!("1.10.9"))
        .cannot_plan("etcd 3.5 of Talos 1.10.9, which does not start on the data of 3.6");
    let pinned = json!({ "cluster": { "etcd": { "image": "gcr.io/etcd-development/etcd:v3.6.5" } } });
    scene.set(CLUSTER, "control_plane_patches", patch(pinned)).settles();
}

#[test]
fn secure_boot_is_enforced_or_the_node_is_not_made() {
    let mut scene = Scene::unbuilt(1, 0);
    scene
        .set("cp-1", "secure_boot", json!(true))
        .set("cp-1", "install", json!("disk_image"))
        .cannot_plan("only the ISO has keys");
    scene.set("cp-1", "install", Value::Null).settles();
    scene.add("w-2").set("w-2", "secure_boot", json!(true)).set("w-2", "talos_version", json!("1.14.1")).settles();
    assert_eq!(["cp-1", "w-2"].map(|name| scene.lab.node(name).unwrap().secure_boot), [true; 2]);
    assert_eq!(Vec::from_iter(scene.lab.files().iter().map(|file| file.volid.ends_with(".iso"))), [true, false]);
}

#[test]
fn kernel_arguments_reach_the_kernel_through_every_installer() {
    let mut scene = on_talos("1.11.6", 1, 0);
    scene.set("cp-1", "install", json!("iso"));
    for (version, argument) in
        [("1.11.6", "a=1"), ("1.11.6", "a=2"), ("1.12.6", "a=3"), ("1.13.4", "a=4"), ("1.13.4", "a=5")]
    {
        scene.set(CLUSTER, "talos_version", json!(version)).set("cp-1", "kernel_args", json!([argument])).settles();
        assert_eq!(scene.lab.node("cp-1").unwrap().command_line, format!("talos.platform=nocloud {argument}"));
    }
    scene.set("cp-1", "patches", patch(json!({ "machine": { "install": { "grubUseUKICmdline": false } } })));
    scene.set("cp-1", "kernel_args", json!(["b=1"])).fails(apply(), "cp-1 has booted without: b");
    assert!(scene.settles().driver.warnings.concat().contains("Kernel arguments are not in effect"));
}

#[test]
fn an_edit_that_talos_reads_only_at_a_boot_gets_one() {
    let mut scene = Scene::of(1, 0);
    let quota = json!({ "cluster": { "etcd": { "extraArgs": { "quota-backend-bytes": "4294967296" } } } });
    scene
        .set(CLUSTER, "control_plane_patches", patch(quota))
        .plans("cp-1", "cluster.etcd.extraArgs; drain; reboot")
        .settles();
    assert!(scene.lab.node("cp-1").unwrap().booted_config.unwrap().contains("4294967296"));
}

#[test]
fn a_release_that_the_factory_has_withdrawn_and_an_old_name_for_an_extension_stop_no_edit() {
    let mut scene = Scene::unbuilt(1, 0);
    scene.set(CLUSTER, "extensions", json!(["i915-ucode"])).settles();
    assert!(scene.lab.node("cp-1").unwrap().extensions.contains(&"siderolabs/i915-ucode".to_owned()));
    scene.lab.withdraw_release("1.12.6");
    scene.set("cp-1", "tags", json!(["a"])).succeeds(apply());
    scene.fails(replacing(&["cp-1"]), "The image factory has no Talos 1.12.6");

    scene.lab.inject(Rule::factory("GET", ""), Effect::refuse(401, "Unauthorized"));
    scene.set(CLUSTER, "talos_version", json!("1.13.4")).cannot_plan("asks for a login");
}

#[test]
fn a_gateway_outside_the_subnet_gets_an_on_link_route() {
    let mut scene = Scene::unbuilt(1, 1);
    let (address, gateway) = (scene.lab.address(101), scene.lab.address(1));
    scene.set("w-1", "network", json!([{ "address": format!("{address}/32") }])).settles();
    let network: Value = serde_saphyr::from_str(&scene.lab.last_seed("w-1").unwrap()["network-config"]).unwrap();
    let route = &network["ethernets"].as_object().unwrap().values().next().unwrap()["routes"][0];
    assert_eq!((&route["via"], &route["on-link"]), (&json!(gateway), &json!(true)));
}
