//! One sequence of requests, sent to the lab and to Proxmox.
//!
//! `tables` has a file for each topic, with requests in the form that [`step`] describes and with what Proxmox 8.4 and 9
//! said to them. So the lab is held to that without a witness. It may differ only where [`explained`] says why.

mod answer;
mod client;
mod coverage;
mod difference;
mod explained;
mod session;
mod step;
mod table;
mod trouble;

use talos_lab::Pve;

use self::session::Session;
use self::table::Table;
use super::site::Server;

macro_rules! topics {
    ($($topic:ident),+ $(,)?) => {
        const TOPICS: &[&str] = &[$(stringify!($topic)),+];
        $(#[test]
        #[ignore = "make witness"]
        fn $topic() {
            proxmox_answers_as_stored(stringify!($topic));
        })+
    };
}

topics!(
    access, cluster, files, create, settings, drives, running, power, locks, quorum, copies, firewall, network,
    privileges, site
);

/// Side by side, because most of the time goes into waiting.
#[test]
fn the_lab_answers_as_proxmox_did() {
    let tables = Vec::from_iter(TOPICS.iter().map(|topic| Table::read(topic)));
    let complaints = std::thread::scope(|scope| {
        let cases = tables.iter().flat_map(|table| [Pve::V8, Pve::V9].map(|release| (table, release)));
        let runs = cases.map(|(table, release)| scope.spawn(move || hold_the_lab_to(table, release)));
        Vec::from_iter(Vec::from_iter(runs).into_iter().flat_map(|run| run.join().unwrap()))
    });
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// The lab is not asked here: beside a real Proxmox, which listens on every address, it cannot have port 8006.
fn proxmox_answers_as_stored(topic: &'static str) {
    let (table, session) = (Table::read(topic), Session::open(Server::Real));
    let release = session.release();
    let live = session.play(&table);
    if std::env::var_os("PVE_RECORD").is_some() {
        // Read again, since the other release may have been recorded meanwhile.
        return Table::read(topic).record(release, &live);
    }
    let changes = Vec::from_iter(difference::between(&table.stored(release), &live).iter().map(ToString::to_string));
    assert!(changes.is_empty(), "{}\nIf Proxmox is right, PVE_RECORD=1 stores its answers", changes.join("\n"));
}

fn hold_the_lab_to(table: &Table, release: Pve) -> Vec<String> {
    let lab = Session::open(Server::Lab(release)).play(table);
    explained::complaints(table.topic, release, &difference::between(&table.stored(release), &lab))
}
