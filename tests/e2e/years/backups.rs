//! Snapshots that the cluster takes by itself, and those that pile up here.

use serde_json::json;

use super::Cheap;
use crate::driver::lab_options;
use crate::harness::{Cli, Project, eventually};

#[test]
fn the_example_schedules_talos_backup_and_restores_from_a_file_in_its_format() {
    let mut project = Project::with(Cli::Tofu, lab_options());
    project.tool("sh", &["-ec", "age-keygen -o key.txt; age-keygen -o other.txt"]).succeeds();
    let recipient = project.tool("age-keygen", &["-y", "key.txt"]).succeeds().text();
    project.set_env("TF_VAR_age_recipient", &recipient);
    project.set_env("TF_VAR_bucket", json!({ "endpoint": "https://s3.example.com", "name": "etcd", "region": "home" }));
    project.set_env("TF_VAR_bucket_key", json!({ "id": "backup", "secret": "it's: \"odd\"" }));
    project.use_example("etcd-backup").apply().succeeds();
    let lab = project.lab();
    eventually("the job is scheduled", || lab.object("CronJob", "etcd-backup", "talos-backup").is_some());
    let settings = lab.object("Secret", "etcd-backup", "settings").unwrap();
    assert_eq!(settings["stringData"]["AWS_SECRET_ACCESS_KEY"], "it's: \"odd\"");

    lab.put_object("precious");
    // It goes on to open the file as a database, which the lab's is not.
    project
        .tool("talosctl", &["--talosconfig", &project.output_file("talosconfig"), "etcd", "snapshot", "prod.snap"])
        .says("snapshot saved");
    project
        .tool("sh", &["-ec", &format!("zstd -q prod.snap; age -r {recipient} -o prod.snap.zst.age prod.snap.zst")])
        .succeeds();
    let key = std::fs::read_to_string(project.path("key.txt")).unwrap();
    project.write("key.txt", &format!("\u{feff}{}", key.replace('\n', "\r\n")));
    (0..3).for_each(|index| lab.delete_vm(&format!("prod-{index}")));

    let restore = |key: &str| {
        let variable = format!("-var=restore={}", json!({ "snapshot": "prod.snap.zst.age", "identity_file": key }));
        project.run(&["apply", "-auto-approve", &variable])
    };
    restore("other.txt")
        .fails_with("`restore_identity_file` has no key that it was encrypted to")
        .never_says("AGE-SECRET-KEY");
    restore("key.txt").succeeds();
    assert!(lab.has_object("precious") && lab.report().etcd_members.len() == 3);
}

#[test]
fn only_the_newest_snapshots_are_kept_and_nobody_elses_file_goes() {
    let directory = tempfile::tempdir().unwrap();
    let others = ["prod-2-2020-01-01T000000.000Z.snapshot", "prod-before-the-move.snapshot"];
    let ours = ["prod-2020-01-01T000000.000Z.snapshot", "prod-2021-01-01T000000.000Z.snapshot"];
    [others, ours].concat().into_iter().for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let rollout = json!({ "snapshot_dir": directory.path(), "snapshots_kept": 2 });
    Cheap::of(&["cp-1"], |config| config.cluster["rollout"] = rollout).set("cp-1", "cores", json!(4)).converge();
    let exists = |name| directory.path().join(name).exists();
    assert_eq!(
        (others.map(exists), ours.map(exists), directory.path().read_dir().unwrap().count()),
        ([true; 2], [false, true], 4)
    );
}
