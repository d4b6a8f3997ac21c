//! `protection` and `startup`, as attributes and as keys of `extra_config`.

use talos_lab::{Effect, Rule};

use super::alike::{web, with_image};
use super::configure;
use crate::harness::{Cli, Cluster, Project};

fn keys(project: &Project, name: &str) -> [String; 2] {
    let config = project.lab().vm(name).unwrap().config;
    ["protection", "startup"].map(|key| config.get(key).cloned().unwrap_or_default())
}

#[test]
fn a_key_moves_between_extra_config_and_its_attribute_without_a_restart() {
    let project = with_image(Cli::Tofu);
    let as_text = r#"extra_config = { protection = "1", startup = "order=2,up=30" }"#;
    let typed = "protection = true; startup = { order = 2, up_delay = 30 }";
    configure(&project, &web(typed)).plan().fails_with("lacks Sys.Modify on /.");
    project.lab().grant("Sys.Modify");
    for hcl in [as_text, typed, as_text, typed] {
        configure(&project, &web(hcl)).converge();
        assert_eq!(keys(&project, "web"), ["1", "order=2,up=30"]);
    }
    configure(&project, &web(&format!("{as_text}; protection = true")))
        .plan()
        .fails_with(r#"`extra_config["protection"]` is set by its own attribute too"#);
    configure(&project, &web("startup = { order = -1 }")).plan().fails_with("`startup.order` is -1");

    project.lab().edit_vm("web", &[("startup", "7")], &["protection"]);
    configure(&project, &web(typed)).converge().says("protection false -> true; change startup");
    assert_eq!(keys(&project, "web"), ["1", "order=2,up=30"]);
    configure(&project, &web("")).converge();
    assert_eq!(keys(&project, "web"), ["", ""]);

    // Unset, they belong to whoever sets them.
    project.lab().revoke("Sys.Modify");
    project.lab().edit_vm("web", &[("startup", "7"), ("protection", "1")], &[]);
    project.assert_no_changes();
    configure(&project, &web(r#"tags = ["a"]"#)).converge();
    assert_eq!(keys(&project, "web"), ["1", "7"]);
    assert!(project.lab().report().reboots.is_empty());
}

#[test]
fn a_protected_node_is_neither_replaced_nor_destroyed() {
    let mut project = Project::new(Cli::Tofu);
    project.lab().grant("Sys.Modify");
    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    let cluster = Cluster::of(1, 0).on("cp-1", "protection", "true").on("cp-1", "tpm", "true");
    project.configure(&cluster).apply().succeeds();
    project.configure(cluster.clone().on("cp-1", "startup", "{ down_delay = 90 }")).converge();
    assert_eq!((keys(&project, "cp-1"), project.lab().report().reboots.len()), (["1".into(), "down=90".into()], 0));

    project.destroy().fails_with("The VM is protected");
    for (argument, value) in [("firmware", r#""uefi""#), ("tpm", "false")] {
        project.configure(cluster.clone().on("cp-1", argument, value)).plan().fails_with("The VM is protected");
    }
    project.configure(cluster.on("cp-1", "protection", "false")).converge();
    project.tear_down();
}

#[test]
fn protection_does_not_keep_a_failed_creation_from_being_tried_again() {
    let project = with_image(Cli::Tofu);
    project.lab().inject(Rule::proxmox("POST", "/status/start").times(1), Effect::fail_task("start failed"));
    configure(&project, &web("protection = true")).apply().fails_with("start failed");
    project.converge();
    assert_eq!((keys(&project, "web"), project.lab().vms().len()), (["1".into(), String::new()], 1));
    configure(&project, &web("")).apply().succeeds();
    project.destroy().succeeds();
    assert_eq!((project.lab().vms(), project.lab().volumes()), (vec![], vec![]));
}
