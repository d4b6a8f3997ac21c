//! Whether each host has the storages and a bridge for a node.

use super::Report;
use crate::proxmox::{ApiError, Client, Content, HostName, Storage};

pub(super) async fn check(report: &mut Report, proxmox: &Client) -> Result<(), ApiError> {
    let mut hosts = proxmox.hosts().await?;
    hosts.sort_by(|a, b| a.name.cmp(&b.name));
    for host in hosts {
        let name = &host.name;
        if host.is_offline() {
            report.doubt(name, "it is offline");
            continue;
        }
        match tokio::try_join!(proxmox.storages(), proxmox.bridges(name)) {
            Ok((storages, bridges)) => {
                check_storages(
                    report,
                    name,
                    &Vec::from_iter(storages.into_iter().filter(|storage| storage.is_on(name))),
                );
                let names: Vec<String> = bridges.iter().map(|bridge| bridge.name.to_string()).collect();
                match names.len() {
                    0 => {
                        report.fault(name, "it shows no bridge. Add one, or grant SDN.Use, without which it is hidden")
                    }
                    _ => report.fine(name, format!("NICs can use {}", choice(&names, "bridge"))),
                }
            }
            Err(error) => report.fault(name, error),
        }
    }
    Ok(())
}

fn check_storages(report: &mut Report, host: &HostName, storages: &[Storage]) {
    let taking = |content| storages.iter().filter(move |storage| storage.takes(content));
    let uses = [
        (Content::Images, "disks", "disk.storage"),
        (Content::Iso, "seeds", "image_storage"),
        (Content::Import, "disk images", "image_storage"),
    ];
    for (content, what, attribute) in uses {
        let names: Vec<String> = taking(content).map(|storage| storage.name.to_string()).collect();
        let lack = format!("it shows no storage for `{content}` content");
        if !names.is_empty() {
            report.fine(host, format!("{what} can go to {}", choice(&names, attribute)));
        } else if content != Content::Import {
            report.fault(
                host,
                format!("{lack}, for {what}. Add one, or grant Datastore.Audit, without which it is hidden"),
            );
        } else if let Some(storage) = taking(Content::Iso).next() {
            report.doubt(host, format!("{lack}, so nodes install from an ISO, which takes longer"));
            let content = format!("{},{content}", storage.content);
            report.prescribe(&["pvesm", "set", &storage.name.to_string(), "--content", &content]);
        }
    }
}

fn choice(names: &[String], attribute: &str) -> String {
    match names {
        [only] => only.clone(),
        _ => format!("{}; name one in `{attribute}`", names.join(", ")),
    }
}
