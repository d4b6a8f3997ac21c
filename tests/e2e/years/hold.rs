//! Edits between two maintenance windows, and the config that a plan shows.

use serde_json::json;

use super::{Cheap, assert_says};
use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project};

#[test]
fn a_held_apply_sets_a_sysctl_and_reboots_nothing_and_shows_no_secret() {
    let (project, cluster) = (Project::with(Cli::Terraform, lab_options()), Cluster::of(1, 1));
    project.configure(&cluster).apply().succeeds();
    let lab = project.lab();
    let patches = r#"[
      yamlencode({ machine = { sysctls = { "vm.max_map_count" = "262144" }, env = { NO_PROXY = "example.com" } } }),
      sensitive(yamlencode({ machine = { nodeAnnotations = { note = "hunter2" }, kubelet = { extraConfig = { maxPods = 4711 } } } })),
    ]"#;
    let edited = cluster.set("patches", patches).on("w-1", "memory_mib", "8192");
    let held = project.configure(edited.clone().set("rollout", r#"{ reboots = "hold" }"#)).apply();
    held.succeeds()
        .says("hold back: memory_mib 4096 -> 8192")
        .says("hold back: change machine.env")
        .never_says("drain");
    held.says("+ vm.max_map_count: (masked ").never_says("hunter2").never_says("4711");
    let active = || lab.node("w-1").unwrap().active_config.unwrap();
    assert!(active().contains("vm.max_map_count") && active().contains("hunter2") && !active().contains("NO_PROXY"));
    assert_eq!((lab.report().reboots.len(), &*lab.vm("w-1").unwrap().config["memory"]), (0, "4096"));
    project
        .plan()
        .succeeds()
        .says("hold back: memory_mib 4096 -> 8192")
        .says("hold back: mend: the live config differs in machine.env");

    // Nothing of the real config that is long enough to be a key or a token.
    let shown = project.instance("cp-1")["attributes"]["machine_config"].as_str().unwrap().to_owned();
    let secrets = project.instance("prod")["attributes"]["secrets_yaml"].as_str().unwrap().to_owned();
    assert!(
        secrets
            .split_whitespace()
            .filter(|word| word.len() > 20 && !word.ends_with(':'))
            .all(|secret| !shown.contains(secret))
    );
    assert!(shown.contains("hostname: cp-1") && shown.contains("kube-apiserver:v1.34.3") && !shown.contains("hunter2"));

    project.configure(edited).converge().says("memory_mib 4096 -> 8192");
    assert!(active().contains("NO_PROXY") && lab.vm("w-1").unwrap().config["memory"] == "8192");
    assert_eq!(Vec::from_iter(lab.report().reboots.into_values()), [1, 1]);
}

#[test]
fn whatever_is_held_back_is_done_later_even_if_no_refresh_could_see_it() {
    let mut cheap = Cheap::of(&["cp-1", "w-1"], |config| {
        let worker = config.nodes.get_mut("w-1").unwrap();
        worker["network"].as_array_mut().unwrap().push(json!({ "dhcp": false }));
        (worker["data_disks"], worker["extra_config"]) =
            (json!({ "old": { "size_gib": 1 } }), json!({ "rng0": "source=/dev/urandom" }));
        config.allow_destroy.insert("prod/w-1".into());
    });
    let (lab, mut network) = (cheap.lab(), cheap.config.nodes["w-1"]["network"][0].clone());
    cheap.config.cluster["rollout"] = json!({ "reboots": "hold" });
    assert_says(&cheap.set("w-1", "install_generation", json!(1)).plan().unwrap_err(), "cannot be left for later");

    network["guest_vlan"] = json!(7);
    cheap.set("w-1", "install_generation", json!(null)).set("w-1", "network", json!([network])).set(
        "w-1",
        "extra_config",
        json!(null),
    );
    cheap.set("w-1", "data_disks", json!({ "new": { "size_gib": 1 } })).set("w-1", "talos_version", json!("1.13.5"));
    let vm = || lab.vm("w-1").unwrap().config;
    let has_disk = |serial: &str| vm().values().any(|value| value.contains(&format!("serial={serial}")));
    for _ in 0..2 {
        cheap.apply().unwrap();
        assert!(
            lab.report().reboots.is_empty()
                && has_disk("old")
                && has_disk("new")
                && vm().contains_key("net1")
                && vm().contains_key("rng0")
        );
    }

    cheap.config.cluster["rollout"] = json!(null);
    cheap.converge();
    assert!(!has_disk("old") && has_disk("new") && !vm().contains_key("net1") && !vm().contains_key("rng0"));
    assert_eq!((lab.report().reboots["w-1"], &*lab.node("w-1").unwrap().version), (1, "v1.13.5"));
    let seed = lab.uploads().pop().unwrap().iso_file("network-config").unwrap();
    assert!(seed.contains("vlan"), "{seed}");
}
