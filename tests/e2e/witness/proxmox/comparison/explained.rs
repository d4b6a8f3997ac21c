//! Where the lab differs from Proxmox, and why.

use regex::Regex;
use talos_lab::Pve;

use super::difference::Difference;

/// Fields that the lab leaves out and that the provider never reads, by a part of the request.
const UNREAD: &[(&str, &str)] = &[
    ("GET /nodes", "cpu disk level maxdisk mem ssl_fingerprint uptime"),
    ("GET /cluster/status", "level"),
    ("GET /cluster/resources", "cpu disk diskread diskwrite maxcpu maxdisk maxmem mem memhost netin netout uptime"),
    ("GET /cluster/mapping/pci", "digest"),
    ("GET /storage/", "digest thinpool vgname"),
    ("GET storage", "parent used used_fraction"),
    ("GET tasks", "pid pstart saved"),
    ("/firewall/rules", "ipversion"),
    ("/status/current", STATISTICS),
];
const STATISTICS: &str = "cpu disk diskread diskwrite maxdisk mem memhost netin netout nics pid pressurecpufull \
    pressurecpusome pressureiofull pressureiosome pressurememoryfull pressurememorysome proxmox-support running-machine \
    running-qemu serial";

struct Explained {
    topic: &'static str,
    releases: &'static [Pve],
    /// A part of each request that it covers.
    requests: &'static [&'static str],
    /// A pattern for the whole of each place that differs.
    places: &'static str,
    why: &'static str,
}

const BOTH: &[Pve] = &[Pve::V8, Pve::V9];
const WORDING: &str = "both refuse the parameter, in other words, which the provider only shows";

const EXPLAINED: &[Explained] = &[
    Explained {
        topic: "cluster",
        releases: BOTH,
        requests: &["GET /cluster/mapping/pci"],
        places: "data/gpu/map/0",
        why: "the two hosts have other devices, and the provider reads only the host of one",
    },
    Explained {
        topic: "cluster",
        releases: BOTH,
        requests: &["poolid=two words"],
        places: "errors|reason|status",
        why: "Proxmox trips over the name as it checks privileges; both refuse it, and the provider makes no pool",
    },
    Explained {
        topic: "files",
        releases: &[Pve::V9],
        requests: &["filename=bad.iso url={images}/nocloud-amd64.iso checksum-algorithm=sha256"],
        places: "errors/checksum",
        why: WORDING,
    },
    Explained {
        topic: "settings",
        releases: &[Pve::V9],
        requests: &["force=1"],
        places: "errors/delete",
        why: WORDING,
    },
    Explained {
        topic: "settings",
        releases: BOTH,
        requests: &["ipconfig0=gw=192.0.2.1", "net0=virtio=01:"],
        places: "errors/(ipconfig0|net0)",
        why: WORDING,
    },
    Explained {
        topic: "firewall",
        releases: BOTH,
        requests: &["source=192.0.2.300", "source=192.0.2.7/24"],
        places: "errors/source",
        why: WORDING,
    },
];

fn is_unread(difference: &Difference) -> bool {
    let field = difference.place.strip_prefix("data/").and_then(|place| place.rsplit('/').next());
    let mut unread = UNREAD.iter().filter(|(request, _)| difference.request.contains(request));
    difference.found.is_none() && unread.any(|(_, fields)| fields.split_whitespace().any(|own| Some(own) == field))
}

/// The differences that have no explanation, and the explanations that have no difference.
pub fn complaints(topic: &str, release: Pve, differences: &[Difference]) -> Vec<String> {
    let mut unexplained = Vec::from_iter(differences.iter().filter(|difference| !is_unread(difference)));
    let mut complaints = Vec::new();
    for entry in EXPLAINED.iter().filter(|entry| entry.topic == topic && entry.releases.contains(&release)) {
        let places = Regex::new(&format!("^(?:{})$", entry.places)).unwrap();
        for request in entry.requests {
            let before = unexplained.len();
            unexplained.retain(|found| !(found.request.contains(request) && places.is_match(&found.place)));
            if unexplained.len() == before {
                complaints.push(format!("{request} no longer differs in {} ({})", entry.places, entry.why));
            }
        }
    }
    complaints.extend(unexplained.iter().map(ToString::to_string));
    complaints.iter().map(|complaint| format!("{topic}, {release:?}: {complaint}")).collect()
}
