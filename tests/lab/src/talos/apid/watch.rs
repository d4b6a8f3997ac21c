//! COSI's Watch, of one resource or of a kind.

use futures::stream::{self, StreamExt};
use prost::Message;
use tonic::Status;

use super::cosi::{Selection, encode, place, tombstone};
use super::store::{Change, Collection, Place};
use super::wire::cosi::{Event, EventType, WatchRequest, WatchResponse};
use super::{Answer, Call, Reply, gone};

/// How many bytes of the boot id open a bookmark. A client that comes back after a reboot is refused by them.
const COOKIE: usize = 8;

pub fn watch(call: &Call) -> Answer {
    let request: WatchRequest = call.request()?;
    let place = place(call, &request.namespace, &request.r#type)?;
    let (watch, opening) = call.sim.note(|world| {
        let boot_id = world.os(call.vm).ok_or_else(gone)?.boot_id.clone();
        let collection = world.collection(call.vm, place).ok_or_else(gone)?;
        collection.is_watched = true;
        Watch::open(request, place, boot_id, collection)
    })?;

    let later = stream::unfold((call.sim.clone(), call.vm, watch), |(sim, vm, mut watch)| async move {
        let next = sim.until(|world| match world.os(vm).filter(|os| os.boot_id == watch.boot_id) {
            Some(os) => Some(watch.catch_up(os.store.get(watch.place)?)).filter(|new| !new.is_empty()).map(Some),
            None => Some(None),
        });
        Some((stream::iter(next.await?), (sim, vm, watch)))
    });
    Ok(Reply::Watch(stream::iter(opening).chain(later.flatten()).map(|message| message.encode_to_vec()).boxed()))
}

struct Watch {
    place: Place,
    boot_id: String,
    selection: Selection,
    /// Whether events that come together share a message.
    aggregates: bool,
    /// The first of the collection's changes that it has yet to look at.
    next: usize,
}

impl Watch {
    /// Also gives the first messages, of which an empty one tells the client that the watch is in place.
    fn open(
        request: WatchRequest,
        place: Place,
        boot_id: String,
        collection: &Collection,
    ) -> Result<(Self, Vec<WatchResponse>), Status> {
        let options = request.options.unwrap_or_default();
        let selection = match request.id {
            None => Selection::of(&options.label_query, options.id_query.as_ref())?,
            Some(_) if options.bootstrap_contents => {
                return Err(Status::unimplemented("bootstrap contents is not implemented for resource watch"));
            }
            Some(_) if !options.label_query.is_empty() => {
                return Err(Status::unimplemented("label query is not implemented for resource watch"));
            }
            Some(id) => Selection::Id(id),
        };
        let is_of_kind = !matches!(selection, Selection::Id(_));
        let aggregates = options.aggregated && is_of_kind;
        let mut watch = Self { place, boot_id, selection, aggregates, next: collection.changes.len() };

        let tail = usize::try_from(options.tail_events).unwrap_or_default();
        let first = match (tail, options.start_from_bookmark) {
            (0, None) => watch.present(collection, options.bootstrap_contents, request.api_version),
            _ if options.bootstrap_contents => {
                let why = "cannot use BootstrapContents with TailEvents and StartFromBookmark options";
                return Err(Status::unknown(why));
            }
            (0, Some(bookmark)) => {
                let next = watch.after(&bookmark).filter(|&next| next <= watch.next && (is_of_kind || next > 0));
                watch.next = next.ok_or_else(|| Status::failed_precondition("invalid watch bookmark"))?;
                Vec::new()
            }
            (_, Some(_)) => return Err(Status::unknown("cannot use both TailEvents and StartFromBookmark options")),
            (_, None) => {
                // A kind's tail is counted before its query is applied.
                let counts = |&index: &usize| is_of_kind || watch.selection.has(collection.changes[index].resource());
                watch.next = (0..watch.next).rev().filter(counts).nth(tail - 1).unwrap_or_default();
                Vec::new()
            }
        };
        let marker = (options.bootstrap_bookmark && is_of_kind).then(|| watch.marker(EventType::Noop));
        let opening = [vec![WatchResponse::default()], watch.messages(first), watch.messages(Vec::from_iter(marker))];
        Ok((watch, opening.concat()))
    }

    /// How things stand. One resource always says so, even that it is missing; a kind only when asked for its contents.
    fn present(&self, collection: &Collection, wants_contents: bool, api_version: i32) -> Vec<Event> {
        let event =
            |kind: EventType, resource| Event { resource: Some(resource), r#type: kind.into(), ..Event::default() };
        let selected = collection.resources.values().filter(|stored| self.selection.has(stored));
        let mut created = selected.map(|stored| event(EventType::Created, encode(self.place, stored)));
        match &self.selection {
            Selection::Id(id) => {
                vec![created.next().unwrap_or_else(|| event(EventType::Destroyed, tombstone(self.place, id)))]
            }
            _ if wants_contents => {
                created.chain((api_version >= 1).then(|| self.marker(EventType::Bootstrapped))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The messages for what has changed since it last looked.
    fn catch_up(&mut self, collection: &Collection) -> Vec<WatchResponse> {
        let unseen = collection.changes.iter().enumerate().skip(self.next);
        let events = unseen.filter(|(_, change)| self.selection.has(change.resource())).map(|(index, change)| {
            let (kind, old) = match change {
                Change::Created(_) => (EventType::Created, None),
                Change::Updated { old, .. } => (EventType::Updated, Some(encode(self.place, old))),
                Change::Destroyed(_) => (EventType::Destroyed, None),
            };
            let resource = Some(encode(self.place, change.resource()));
            Event { resource, r#type: kind.into(), old, bookmark: Some(self.bookmark(index + 1)) }
        });
        let messages = self.messages(events.collect());
        self.next = collection.changes.len();
        messages
    }

    fn messages(&self, events: Vec<Event>) -> Vec<WatchResponse> {
        let size = if self.aggregates { usize::MAX } else { 1 };
        events.chunks(size).map(|events| WatchResponse { events: events.into() }).collect()
    }

    /// An event about no resource, whose bookmark is where the watch stands.
    fn marker(&self, kind: EventType) -> Event {
        let (resource, bookmark) = (Some(tombstone(self.place, "")), Some(self.bookmark(self.next)));
        Event { resource, r#type: kind.into(), old: None, bookmark }
    }

    /// What makes a later watch begin with this change.
    fn bookmark(&self, next: usize) -> Vec<u8> {
        [&self.boot_id.as_bytes()[..COOKIE], &(next as u64).to_be_bytes()].concat()
    }

    fn after(&self, bookmark: &[u8]) -> Option<usize> {
        let next = bookmark.strip_prefix(&self.boot_id.as_bytes()[..COOKIE])?;
        u64::from_be_bytes(next.try_into().ok()?).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tonic::Code;

    use super::super::resources::item;
    use super::super::wire::cosi::{Text, WatchOptions};
    use super::*;

    const BOOT: &str = "first-boot";

    fn set(collection: &mut Collection, specs: &[(&str, u32)]) {
        collection.replace(specs.iter().map(|&(id, value)| item(id, (), json!(value))).collect());
    }

    /// `a` and `b` were created, and then `a` was updated.
    fn collection() -> Collection {
        let mut collection = Collection::default();
        set(&mut collection, &[("a", 1), ("b", 1)]);
        set(&mut collection, &[("a", 2), ("b", 1)]);
        collection
    }

    fn open(boot: &str, id: Option<&str>, options: WatchOptions) -> Result<(Watch, Vec<WatchResponse>), Code> {
        let request =
            WatchRequest { id: id.map(Into::into), options: Some(options), api_version: 1, ..Default::default() };
        let place = Place { namespace: "runtime", kind: "Tests" };
        Watch::open(request, place, boot.into(), &collection()).map_err(|status| status.code())
    }

    fn told(messages: &[WatchResponse]) -> Vec<String> {
        let tell = |event: &Event| {
            let metadata = event.resource.clone().unwrap().metadata.unwrap();
            format!("{:?} {}@{}", event.r#type(), metadata.id, metadata.version)
        };
        messages.iter().map(|message| Vec::from_iter(message.events.iter().map(tell)).join(", ")).collect()
    }

    /// What a watch hears after its empty message, if `a` is then updated and `b` destroyed.
    fn heard(id: Option<&str>, options: WatchOptions) -> Vec<String> {
        let ((mut watch, opening), mut collection) = (open(BOOT, id, options).unwrap(), collection());
        assert_eq!(opening[0], WatchResponse::default());
        set(&mut collection, &[("a", 3)]);
        let later = watch.catch_up(&collection);
        assert_eq!(watch.catch_up(&collection), []);
        told(&[&opening[1..], &later].concat())
    }

    #[test]
    fn one_resource_is_told_as_it_is_and_then_as_it_changes() {
        assert_eq!(heard(Some("a"), WatchOptions::default()), ["Created a@2", "Updated a@3"]);
        assert_eq!(heard(Some("c"), WatchOptions::default()), ["Destroyed c@undefined"]);
        let tail = WatchOptions { tail_events: 1, ..Default::default() };
        assert_eq!(heard(Some("b"), tail), ["Created b@1", "Destroyed b@1"]);
    }

    #[test]
    fn a_kind_gives_its_contents_only_when_asked_and_aggregates_what_comes_together() {
        assert_eq!(heard(None, WatchOptions::default()), ["Updated a@3", "Destroyed b@1"]);
        let contents = WatchOptions { bootstrap_contents: true, ..Default::default() };
        assert_eq!(
            heard(None, WatchOptions { aggregated: true, ..contents.clone() }),
            ["Created a@2, Created b@1, Bootstrapped @undefined", "Updated a@3, Destroyed b@1"]
        );
        assert_eq!(
            heard(None, WatchOptions { id_query: Some(Text { value: "^b".into() }), ..contents.clone() }),
            ["Created b@1", "Bootstrapped @undefined", "Destroyed b@1"]
        );
        assert_eq!(open(BOOT, Some("a"), contents.clone()).err(), Some(Code::Unimplemented));
        assert_eq!(open(BOOT, None, WatchOptions { tail_events: 1, ..contents }).err(), Some(Code::Unknown));
    }

    #[test]
    fn a_bookmark_resumes_a_watch_within_its_boot_only() {
        let options = WatchOptions { tail_events: 1, bootstrap_bookmark: true, ..Default::default() };
        let (_, opening) = open(BOOT, None, options).unwrap();
        assert_eq!(told(&opening), ["", "Noop @undefined"]);
        let resumed = WatchOptions { start_from_bookmark: opening[1].events[0].bookmark.clone(), ..Default::default() };
        assert_eq!(heard(None, resumed.clone()), ["Updated a@2", "Updated a@3", "Destroyed b@1"]);
        assert_eq!(open("second-boot", None, resumed).err(), Some(Code::FailedPrecondition));
    }
}
