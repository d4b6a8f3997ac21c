//! The nodes of a cluster that are between one VM and the next, when no marker can speak for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lifecycle::decide::gate::{Absence, Peer};
use crate::talos::config::Role;

/// How long a successor is waited for before its creation has begun. The CLI may have no slot free to begin it.
const GRACE: Duration = Duration::from_secs(20);

/// By hostname.
#[derive(Clone, Default)]
pub struct Vacancies(Arc<Mutex<BTreeMap<String, (Role, Seat)>>>);

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    /// A worker that was there at the last look.
    Taken,
    /// One that another process has deleted, and may be replacing.
    Vanished(Instant),
    /// This process has deleted the node that had it, or has failed to fill it.
    Awaited {
        until: Instant,
    },
    Filling,
}

/// A node on its way into its cluster. Dropped before it is [there](Self::complete), it leaves its seat as it was.
pub struct Arrival {
    vacancies: Vacancies,
    hostname: String,
    /// Whether it takes the place of a node that was serving.
    pub is_awaited: bool,
}

impl Vacancies {
    /// Notes that a node is about to be deleted, and which will take its place if others have to wait for that.
    pub fn vacate(&self, hostname: &str, successor: Option<(&str, Role)>) {
        let (mut seats, seat) = (self.0.lock(), Seat::Awaited { until: Instant::now() + GRACE });
        seats.remove(hostname);
        seats.extend(successor.map(|(hostname, role)| (hostname.to_owned(), (role, seat))));
    }

    pub fn arrive(&self, hostname: &str, role: Role) -> Arrival {
        let mut seats = self.0.lock();
        let is_awaited = matches!(seats.get(hostname), Some((_, Seat::Awaited { .. })));
        // A worker that is only added was missed by nobody.
        if is_awaited || role == Role::ControlPlane {
            seats.insert(hostname.to_owned(), (role, Seat::Filling));
        }
        Arrival { vacancies: self.clone(), hostname: hostname.to_owned(), is_awaited }
    }

    /// The control planes that are on their way into etcd.
    pub fn control_planes(&self) -> Vec<String> {
        let is_coming = |(_, (role, seat)): &(&String, &(Role, Seat))| {
            *role == Role::ControlPlane && seat.absence() == Some(Absence::Attended)
        };
        self.0.lock().iter().filter(is_coming).map(|(hostname, _)| hostname.clone()).collect()
    }

    /// The workers that count as down, now that those with these hostnames have a VM.
    pub fn workers(&self, present: &[&str]) -> Vec<Peer> {
        let mut seats = self.0.lock();
        for hostname in present {
            if matches!(seats.get(*hostname), None | Some((_, Seat::Vanished(_)))) {
                seats.insert((*hostname).to_owned(), (Role::Worker, Seat::Taken));
            }
        }
        let workers = seats.iter_mut().filter(|(_, (role, _))| *role == Role::Worker);
        let absent = workers.filter_map(|(hostname, (_, seat))| {
            if *seat == Seat::Taken && !present.contains(&hostname.as_str()) {
                *seat = Seat::Vanished(Instant::now());
            }
            Some(Peer { hostname: hostname.clone(), absence: seat.absence()? })
        });
        absent.collect()
    }
}

impl Seat {
    fn absence(self) -> Option<Absence> {
        match self {
            Self::Taken => None,
            Self::Vanished(since) => (since.elapsed() < GRACE).then_some(Absence::Attended),
            Self::Awaited { until } if until <= Instant::now() => Some(Absence::Vacant),
            Self::Awaited { .. } | Self::Filling => Some(Absence::Attended),
        }
    }
}

impl Arrival {
    pub fn complete(mut self) {
        self.is_awaited = false;
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let mut seats = self.vacancies.0.lock();
        match seats.get_mut(&self.hostname) {
            Some((_, seat)) if self.is_awaited => *seat = Seat::Awaited { until: Instant::now() },
            Some((_, Seat::Filling)) => drop(seats.remove(&self.hostname)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_deleted_worker_counts_as_down_until_its_successor_serves() {
        let vacancies = Vacancies::default();
        let down = |present: &[&str]| Vec::from_iter(vacancies.workers(present).into_iter().map(|peer| peer.absence));
        assert_eq!(down(&["w-1", "w-2"]), []);
        vacancies.vacate("w-1", Some(("w-1", Role::Worker)));
        assert_eq!(down(&["w-2"]), [Absence::Attended]);
        tokio::time::advance(GRACE).await;
        assert_eq!(down(&["w-2"]), [Absence::Vacant]);
        drop(vacancies.arrive("w-1", Role::Worker));
        assert_eq!(down(&["w-1", "w-2"]), [Absence::Vacant]);
        vacancies.arrive("w-1", Role::Worker).complete();
        assert_eq!(down(&["w-1", "w-2"]), []);

        assert_eq!(down(&["w-1"]), [Absence::Attended], "another process has deleted w-2");
        tokio::time::advance(GRACE).await;
        assert_eq!(down(&["w-1"]), []);
    }
}
