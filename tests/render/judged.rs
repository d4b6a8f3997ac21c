//! Our answers against those of Talos's own code, which the tests of `witness::talos` keep in `tests/lab/data`.

use std::collections::BTreeMap;

use serde_json::Value;
use talos_provider::talos::config::{Config, Difference, Release};
use talos_provider::talos::network_config::Reading;

use crate::edits::{Edit, settings};

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split('\t').collect())
}

/// Talos 1.14 never asks for a reboot, and lets a setting wait for the next boot, so it is held to the answers of 1.13.
#[test]
fn an_edit_needs_a_reboot_where_talos_says_so() {
    let table: BTreeMap<_, _> = rows(include_str!("../lab/data/reboots.tsv")).map(|row| (row[0], row)).collect();
    let mut disputed = Vec::new();
    for minor in ["1.13", "1.14"] {
        let release = Release::nearest(minor.parse().unwrap());
        for setting in settings(minor) {
            // What is new in 1.14 goes by the section that holds it.
            let mut outwards = std::iter::successors(Some(&*setting.path), |path| Some(path.rsplit_once('.')?.0));
            let row = table.get(&*setting.path);
            let section = outwards.find_map(|path| table.get(path)).map_or("live", |row| row[3]);
            assert!(row.is_some() || minor == "1.14", "{} has no verdict", setting.path);
            for (column, edit) in Edit::ALL.into_iter().enumerate() {
                let Some(texts) = setting.configs(edit) else { continue };
                let [old, new] = texts.map(|text| Config::parse(release, &text).unwrap());
                // An empty value that we leave out never reaches Talos.
                let is_sent = old.to_yaml() != new.to_yaml();
                let theirs = is_sent && row.map_or(section, |row| row[2 + column]) == "reboot";
                let ours = [old.differences(&new), new.differences(&old)];
                if ours.iter().any(|ours| ours.iter().any(Difference::needs_reboot) != theirs) {
                    disputed.push(format!("{minor} {} {edit:?}", setting.path));
                }
            }
        }
    }
    assert_eq!(disputed, [""; 0]);
}

#[test]
fn a_network_config_is_called_fatal_where_talos_discards_it() {
    let whole: Vec<Value> = serde_json::from_str(include_str!("../lab/data/network-configs.json")).unwrap();
    let (mut rows, mut disputed) = (rows(include_str!("../lab/data/network-configs.tsv")), Vec::new());
    let spoilers = rows.next().unwrap();
    for row in rows {
        for (spoiler, theirs) in spoilers.iter().zip(&row).skip(2) {
            let mut document = whole[row[0].parse::<usize>().unwrap() - 1].clone();
            *document.pointer_mut(row[1]).unwrap() = spoiler.parse().unwrap();
            let Reading { addresses, fatal, .. } = Reading::of(&document.to_string());
            if *theirs != if fatal.is_empty() { addresses.len().to_string() } else { "-".to_owned() } {
                disputed.push(format!("{} = {spoiler}: {theirs}, not {fatal:?}", row[1]));
            }
        }
    }
    assert_eq!(disputed, [""; 0]);
}
