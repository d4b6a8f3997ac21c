//! Who last applied an object, and which fields it sent. They are kept in `managedFields`, where a list is one field.

use serde_json::{Map, Value, json};

/// The `managedFields` of an object that `manager` has applied as `sent`.
pub fn claim(manager: &str, sent: &Value) -> Value {
    json!([{ "manager": manager, "operation": "Apply", "fieldsType": "FieldsV1", "fieldsV1": fields(sent) }])
}

pub fn manager(object: &Value) -> Option<&str> {
    object["metadata"]["managedFields"][0]["manager"].as_str()
}

/// Removes what the object's manager sent last time, and does not send now.
pub fn drop_omitted(object: &mut Value, sent: &Value) {
    let owned = object["metadata"]["managedFields"][0]["fieldsV1"].clone();
    prune(object, &owned, sent);
}

fn fields(value: &Value) -> Value {
    let members = value.as_object().into_iter().flatten();
    Map::from_iter(members.map(|(name, member)| (format!("f:{name}"), fields(member)))).into()
}

fn prune(value: &mut Value, owned: &Value, sent: &Value) {
    let Some(members) = value.as_object_mut() else { return };
    members.retain(|name, member| {
        let Some(owned) = owned.get(format!("f:{name}")) else { return true };
        prune(member, owned, &sent[name]);
        // A mapping stays for the sake of what others have put into it.
        !sent[name].is_null() || member.as_object().is_some_and(|left| !left.is_empty())
    });
}
