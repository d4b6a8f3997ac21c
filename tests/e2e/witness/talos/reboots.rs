//! Which edits Talos applies without a reboot, at every path of the field tables.

#[path = "../../../render/edits.rs"]
mod edits;

use std::collections::BTreeSet;

use edits::{Edit, Setting, settings};
use serde_json::json;
use talos_provider::talos::config::{Config, Difference, Release};

use super::judge::{Applied, Judge, Mode, Request, Talos};
use crate::witness::facts;

/// Talos's answer to an edit and to its reverse, which have to be the same.
fn verdict(judge: &mut Judge, setting: &Setting, [old, new]: &[String; 2]) -> Mode {
    let [forth, back]: [Applied; 2] = [(old, new), (new, old)].map(|(old, new)| judge.ask(&Request::Compare(old, new)));
    match forth {
        Applied::Mode(mode) if forth == back => mode,
        _ => panic!("{}: {forth:?}, and in reverse {back:?}\n{old}\n{new}", setting.path),
    }
}

#[test]
#[ignore = "make witness"]
fn the_table_of_reboots_is_what_1_13_answers() {
    let mut judge = Judge::start(Talos::V1_13);
    let mut rows = vec!["path\tempty\talone\tbeside\taltered\temptied".to_owned()];
    for setting in settings("1.13") {
        let cells =
            Edit::ALL.map(|edit| match setting.configs(edit).map(|pair| verdict(&mut judge, &setting, &pair)) {
                Some(Mode::Reboot) => "reboot",
                Some(Mode::NoReboot) => "live",
                None => "-",
            });
        let empty = setting.empty.as_ref().map_or("-".to_owned(), ToString::to_string);
        rows.push(format!("{}\t{empty}\t{}", setting.path, cells.join("\t")));
    }
    facts::confirm("reboots.tsv", &rows);
}

/// The table is about texts as anyone may write them. These are the texts that a node gets from us.
#[test]
#[ignore = "make witness"]
fn for_configs_that_we_write_1_13_answers_as_we_do() {
    let (mut judge, release) = (Judge::start(Talos::V1_13), Release::nearest("1.13".parse().unwrap()));
    let mut disputed = Vec::new();
    for setting in settings("1.13") {
        for (edit, texts) in Edit::ALL.into_iter().filter_map(|edit| Some((edit, setting.configs(edit)?))) {
            let [old, new] = texts.map(|text| Config::parse(release, &text).unwrap());
            // Patching refuses a firewall rule without a protocol, which Talos cannot read.
            if [&old, &new].iter().any(|config| config.to_yaml().contains(r#"protocol: """#)) {
                assert!(setting.path.starts_with("NetworkRuleConfig."), "{}", setting.path);
                continue;
            }
            let ours = old.differences(&new).iter().any(Difference::needs_reboot);
            if ours != (verdict(&mut judge, &setting, &[old.to_yaml(), new.to_yaml()]) == Mode::Reboot) {
                disputed.push(format!("{} {edit:?}", setting.path));
            }
        }
    }
    assert_eq!(disputed, [""; 0]);
}

/// 1.14 has no such question but the API's dry run, which validates first. So the edits are made to a valid config.
#[test]
#[ignore = "make witness"]
fn no_edit_that_1_14_accepts_makes_it_reboot() {
    let worker = json!({
        "version": "v1alpha1",
        "machine": {"type": "worker", "token": "a", "ca": {"crt": "YWJj"}},
        "cluster": {"controlPlane": {"endpoint": "https://192.0.2.10:6443"}},
    });
    let (mut judge, mut accepted, settings) = (Judge::start(Talos::V1_14), BTreeSet::new(), settings("1.14"));
    for setting in &settings {
        for [old, new] in Edit::ALL.into_iter().filter_map(|edit| setting.configs_from(&worker, edit)) {
            if let Applied::Mode(mode) = judge.ask(&Request::Compare(&old, &new)) {
                assert_eq!(mode, Mode::NoReboot, "{}", setting.path);
                accepted.insert(&*setting.path);
            }
        }
    }
    eprintln!("1.14 accepts an edit at {} of {} paths", accepted.len(), settings.len());
    for reboots_1_13 in ["machine.env", "machine.files", "machine.udev", "machine.features.diskQuotaSupport"] {
        assert!(accepted.contains(reboots_1_13), "{reboots_1_13}");
    }
}
