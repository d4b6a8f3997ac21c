//! A seed whose config has an inline manifest of 3 MB.

use serde_json::json;

use super::judge::{Judge, Talos};
use super::network::{Guest, cluster, in_lab, on_each_talos};
use super::node::SAVED_CONFIG;
use crate::harness::{Cli, Project};

fn a_config_of_3_mb_is_read_from_the_seed_and_saved_whole(talos: Talos) {
    let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
    let (lab, nics) = (project.lab(), vec![in_lab(project.lab(), 11)]);
    let lines: String = (0..3000).map(|n| format!("  key-{n}: x{n:079}\n")).collect();
    let object = |n| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: large-{n}\ndata:\n{lines}");
    let manifest = json!({"name": "large", "contents": (0..11).map(object).collect::<String>()});
    project.write("large.yaml", &json!({"cluster": {"inlineManifests": [manifest]}}).to_string());
    let cluster = cluster(talos, "1.13", &[("cp-1", nics.clone())]);
    project.configure(cluster.set("control_plane_patches", r#"[file("large.yaml")]"#)).apply().succeeds();

    let (guest, config) = (Guest { lab, name: "cp-1", nics: &nics }, lab.node("cp-1").unwrap().config.unwrap());
    assert!(config.len() > 3_000_000);
    let mut node = guest.boots(judge, &guest.machine(), &guest.wanted());
    assert!(node.until("the config is saved", |node| node.state().remove(SAVED_CONFIG)) == config);
}

on_each_talos!(a_config_of_3_mb_is_read_from_the_seed_and_saved_whole);
