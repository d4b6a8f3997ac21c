//! COSI's Get and List, and what they share with Watch.

use regex::Regex;
use tonic::Status;

use super::resources::KINDS;
use super::store::{Place, Stored};
use super::wire::cosi as wire;
use super::{Answer, Call, Reply, Role, gone};

pub fn get(call: &Call) -> Answer {
    let wire::GetRequest { namespace, r#type, id } = call.request()?;
    let place = place(call, &namespace, &r#type)?;
    let stored = call.sim.note(|world| Some(world.collection(call.vm, place)?.resources.get(&id).cloned()));
    let missing = || Status::not_found(format!("resource {type}({namespace}/{id}@undefined) doesn't exist"));
    let stored = stored.ok_or_else(gone)?.ok_or_else(missing)?;
    Ok(Reply::messages([wire::Found { resource: Some(encode(place, &stored)) }]))
}

pub fn list(call: &Call) -> Answer {
    let request: wire::ListRequest = call.request()?;
    let options = request.options.unwrap_or_default();
    let selection = Selection::of(&options.label_query, options.id_query.as_ref())?;
    let place = place(call, &request.namespace, &request.r#type)?;
    let all = call.sim.note(|world| Some(world.collection(call.vm, place)?.resources.clone())).ok_or_else(gone)?;
    let selected = all.values().filter(|stored| selection.has(stored));
    Ok(Reply::messages(selected.map(|stored| wire::Found { resource: Some(encode(place, stored)) })))
}

/// Which resources of a kind a client asks for.
pub enum Selection {
    All,
    Id(String),
    Matching(Regex),
}

impl Selection {
    pub fn of(labels: &[Vec<u8>], ids: Option<&wire::Text>) -> Result<Self, Status> {
        if !labels.is_empty() {
            return Err(Status::unimplemented("the lab does not model label queries"));
        }
        let Some(pattern) = ids else { return Ok(Self::All) };
        let invalid = |error| Status::invalid_argument(format!("failed to compile regexp: {error}"));
        Regex::new(&pattern.value).map(Self::Matching).map_err(invalid)
    }

    pub fn has(&self, stored: &Stored) -> bool {
        match self {
            Self::All => true,
            Self::Id(id) => *id == stored.item.id,
            Self::Matching(pattern) => pattern.is_match(&stored.item.id),
        }
    }
}

/// There are no aliases and no default namespace, and what is unknown is forbidden rather than missing.
pub fn place(call: &Call, namespace: &str, name: &str) -> Result<Place, Status> {
    let minor = call.read(|_, os| Ok(os.version().minor))?;
    let kind = KINDS.iter().find(|kind| kind.name == name && kind.since <= minor);
    let kind = kind.ok_or_else(|| Status::permission_denied(format!("resource type {name:?} is not supported")))?;
    if kind.sensitive && call.role != Some(Role::Admin) {
        return Err(Status::permission_denied("not authorized"));
    }
    let known = KINDS.iter().map(|kind| kind.namespace).find(|&known| known == namespace);
    let unknown = || Status::permission_denied(format!("namespace {namespace:?} is not supported"));
    Ok(Place { namespace: known.ok_or_else(unknown)?, kind: kind.name })
}

fn metadata(place: Place, id: &str, version: String) -> wire::Metadata {
    wire::Metadata {
        namespace: place.namespace.into(),
        r#type: place.kind.into(),
        id: id.into(),
        version,
        phase: "running".into(),
        ..wire::Metadata::default()
    }
}

pub fn encode(place: Place, stored: &Stored) -> wire::Resource {
    let item = &stored.item;
    let metadata = wire::Metadata {
        created: Some(wire::Timestamp { seconds: stored.created }),
        updated: Some(wire::Timestamp { seconds: stored.updated }),
        annotations: item.yaml.is_string().then(|| ("talos.dev/yaml-spec".into(), "1".into())).into_iter().collect(),
        ..metadata(place, &item.id, stored.version.to_string())
    };
    let yaml_spec = serde_saphyr::to_string(&item.yaml).unwrap_or_default();
    wire::Resource { metadata: Some(metadata), spec: Some(wire::Spec { proto_spec: item.proto.clone(), yaml_spec }) }
}

/// What stands in an event for a resource that does not exist. Clients insist on a spec, though it is empty.
pub fn tombstone(place: Place, id: &str) -> wire::Resource {
    wire::Resource { metadata: Some(metadata(place, id, "undefined".into())), spec: Some(wire::Spec::default()) }
}
