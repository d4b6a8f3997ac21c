//! A second VIP on the link that has ours, in each way to write one.

use serde_json::{Value, json};

use super::judge::{Applied, Judge, Mode, Talos};
use super::network::{Guest, cluster, in_lab, on_each_talos};
use super::wiring::{Operator, Vip, Wiring};
use crate::harness::{Cli, Project};

/// Adds documents, and entries of `machine.network.interfaces`.
fn with(config: &str, additions: &[Value]) -> String {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(config).unwrap();
    for addition in additions.iter().cloned() {
        if addition.get("kind").is_some() {
            documents.push(addition);
        } else {
            let interfaces = &mut documents[0]["machine"]["network"]["interfaces"];
            *interfaces = interfaces.as_array().into_iter().flatten().cloned().chain([addition]).collect();
        }
    }
    documents.iter().map(|document| format!("---\n{document:#}\n")).collect()
}

fn a_second_vip_on_a_link_is_valid_and_gets_its_own_operator(talos: Talos) {
    // Ours is a legacy entry with a `deviceSelector` under 1.11, and then a document on the alias `primary`.
    for contract in ["1.11", talos.minor()] {
        let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
        let (lab, nics) = (project.lab(), vec![in_lab(project.lab(), 11)]);
        project.configure(cluster(talos, contract, &[("cp-1", nics.clone())])).apply().succeeds();
        let (guest, ours) = (Guest { lab, name: "cp-1", nics: &nics }, lab.node("cp-1").unwrap().config.unwrap());
        let (mut node, macs) = (guest.boots(judge, &guest.machine(), &guest.wanted()), guest.macs());

        let (ip, mac) = (lab.address(9), macs[0].to_lowercase());
        let document = |link| json!({"apiVersion": "v1alpha1", "kind": "Layer2VIPConfig", "name": ip, "link": link});
        let named = |link| json!({"interface": link, "vip": {"ip": ip}});
        let selected = json!({"deviceSelector": {"hardwareAddr": mac, "physical": true}, "vip": {"ip": ip}});
        let selector = json!({"match": format!("mac(link.permanent_addr) == {mac:?}")});
        let alias =
            json!({"apiVersion": "v1alpha1", "kind": "LinkAliasConfig", "name": "primary", "selector": selector});
        let alias = Vec::from_iter((contract == "1.11").then_some(alias));
        let on_alias = |addition| [&alias[..], &[addition]].concat();

        let (one, mut two) = (guest.wanted(), guest.wanted());
        two.links.values_mut().next().unwrap().operators.insert(Operator::Vip { vip: Vip { ip: ip.into() } });
        for additions in [
            vec![document("eth0")],
            on_alias(document("primary")),
            vec![named("eth0")],
            on_alias(named("primary")),
            vec![selected],
        ] {
            let what = format!("{contract} with {}", json!(additions));
            for (config, wanted) in [(with(&ours, &additions), &two), (ours.clone(), &one)] {
                assert_eq!(node.apply(&config), Applied::Mode(Mode::NoReboot), "{what}");
                node.settles_on(&what, wanted, |node| Wiring::of(node, &macs));
            }
        }
    }
}

on_each_talos!(a_second_vip_on_a_link_is_valid_and_gets_its_own_operator);
