//! Every path of a field table, and the edits that can be made there.

use std::collections::HashMap;

use serde_json::{Value, json};

/// A place in a config.
pub struct Setting {
    /// Such as `machine.files.[].op` or `HostnameConfig.auto`. `[]` is an item of a list, and `*` a key of a map.
    pub path: String,
    /// The value that says nothing, where its type has one.
    pub empty: Option<Value>,
    /// A value, and another unless it is an object.
    values: (Value, Option<Value>),
    /// The document that it is in, with nothing set; `None` for the legacy one.
    document: Option<Value>,
}

/// A way to edit a setting. Each is tried in both directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// It is set, together with the sections that hold it.
    Alone,
    /// It is set in a section that was there.
    Beside,
    /// It gets another value.
    Altered,
    /// It is set to its empty value.
    Emptied,
}

impl Edit {
    pub const ALL: [Self; 4] = [Self::Alone, Self::Beside, Self::Altered, Self::Emptied];
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().skip(1).map(|line| line.split('\t').collect())
}

/// The settings of Talos 1.13 or 1.14.
pub fn settings(minor: &str) -> Vec<Setting> {
    let table = match minor {
        "1.13" => include_str!("../../src/talos/config/tables/v1.13.tsv"),
        "1.14" => include_str!("../../src/talos/config/tables/v1.14.tsv"),
        _ => panic!("no table of {minor}"),
    };
    let mut walk = Walk::default();
    for row in rows(table).filter(|row| !matches!(row[1], "apiVersion" | "kind") || row[0].starts_with("v1alpha1.")) {
        walk.objects.entry(row[0]).or_default().push((row[1], row[2]));
    }
    walk.fields("", "v1alpha1.Config");
    for row in rows(include_str!("../../src/talos/config/tables/kinds.tsv")) {
        let mut document = json!({"apiVersion": "v1alpha1", "kind": row[0]});
        if row[3] == "yes" {
            document["name"] = json!("one");
        }
        walk.document = Some(document);
        walk.fields(&format!("{}.", row[0]), row[1]);
    }
    walk.found
}

#[derive(Default)]
struct Walk {
    /// The keys and types of each object.
    objects: HashMap<&'static str, Vec<(&'static str, &'static str)>>,
    document: Option<Value>,
    found: Vec<Setting>,
}

impl Walk {
    fn fields(&mut self, prefix: &str, object: &str) {
        for (key, ty) in self.objects.get(object).cloned().unwrap_or_default() {
            let (path, document) = (format!("{prefix}{key}"), self.document.clone());
            self.found.push(Setting { path: path.clone(), empty: empty(ty), values: values(ty), document });
            if let Some((outer, object)) = ty.trim_end_matches('>').split_once('@') {
                self.fields(&format!("{path}.{}", outer.replace("list<", "[].").replace("map<", "*.")), object);
            }
        }
    }
}

fn empty(ty: &str) -> Option<Value> {
    match ty.split('<').next() {
        Some("list") => Some(json!([])),
        Some("map" | "args" | "freeform") => Some(json!({})),
        Some("string") => Some(json!("")),
        Some("bool") => Some(json!(false)),
        _ => (ty.contains("int") || ty == "filemode").then(|| json!(0)).filter(|_| !ty.starts_with(['@', 'e'])),
    }
}

fn values(ty: &str) -> (Value, Option<Value>) {
    let within = |inner: &str, wrap: fn(Value) -> Value| {
        let (one, other) = values(inner);
        (wrap(one), other.map(wrap))
    };
    let (one, other) = match ty.strip_suffix('>').and_then(|ty| ty.split_once('<')).unwrap_or((ty, "")) {
        ("list", item) => return within(item, |item| json!([item])),
        ("map", value) => return within(value, |value| json!({ "a": value })),
        ("args" | "freeform", _) => return values("map<string>"),
        ("base64{crt,key}" | "base64{crt}", _) => return within("base64", |pem| json!({ "crt": pem })),
        ("base64{key}", _) => return within("base64", |pem| json!({ "key": pem })),
        _ if ty.starts_with('@') || ty == "empty-object" => return (json!({}), None),
        ("bool", _) => return (json!(true), Some(json!(false))),
        ("int" | "int32" | "uint" | "uint8" | "uint16" | "uint32" | "uint64" | "filemode", _) => {
            return (json!(1), Some(json!(2)));
        }
        ("string", _) => ("a", "b"),
        ("duration", _) => ("1s", "2s"),
        ("url", _) => ("https://a.test", "https://b.test"),
        ("ip", _) => ("192.0.2.1", "192.0.2.2"),
        ("cidr", _) => ("192.0.2.0/24", "198.51.100.0/24"),
        ("ip:port", _) => ("192.0.2.1:1", "192.0.2.1:2"),
        ("mac", _) => ("02:00:00:00:00:01", "02:00:00:00:00:02"),
        ("portrange", _) => ("1-2", "3-4"),
        ("base64", _) => ("YWJj", "ZGVm"),
        ("cel", _) => ("true", "false"),
        ("bytesize" | "bytesize-or-percent" | "disksize" | "sizematcher", _) => ("1GB", "2GB"),
        _ => {
            let mut enums = rows(include_str!("../../src/talos/config/tables/enums.tsv"));
            let row = enums.find(|row| ty.strip_prefix("enum:") == Some(row[0])).unwrap_or_else(|| panic!("{ty}"));
            let mut names = row[2].rsplit(' ').filter(|name| !name.contains('@')).map(|name| json!(name));
            return (names.next().unwrap(), names.next());
        }
    };
    (json!(one), Some(json!(other)))
}

impl Setting {
    pub fn is_legacy(&self) -> bool {
        self.document.is_none()
    }

    /// The configs on either side of an edit, unless this setting has no such edit.
    pub fn configs(&self, edit: Edit) -> Option<[String; 2]> {
        self.configs_from(&json!({"version": "v1alpha1", "machine": {}, "cluster": {}}), edit)
    }

    /// The same, starting from this legacy document.
    pub fn configs_from(&self, legacy: &Value, edit: Edit) -> Option<[String; 2]> {
        let (one, other) = &self.values;
        let with = |value: Option<&Value>| {
            let mut root = self.document.clone().unwrap_or_else(|| legacy.clone());
            let keys: Vec<&str> = self.path.split('.').skip(usize::from(!self.is_legacy())).collect();
            set(&mut root, &keys, value);
            if self.is_legacy() { root.to_string() } else { format!("{legacy}\n---\n{root}") }
        };
        Some(match edit {
            Edit::Alone => [legacy.to_string(), with(Some(one))],
            Edit::Beside => [with(None), with(Some(one))],
            Edit::Altered => [with(Some(one)), with(Some(other.as_ref()?))],
            Edit::Emptied => [with(None), with(Some(self.empty.as_ref()?))],
        })
    }
}

/// Makes the way to a key, and sets or removes it.
fn set(node: &mut Value, keys: &[&str], value: Option<&Value>) {
    match (keys, value) {
        (["[]", rest @ ..], _) => {
            *node = json!([{}]);
            set(&mut node[0], rest, value);
        }
        ([key], Some(value)) => node[*key] = value.clone(),
        ([key], None) => {
            let mut fields = node.as_object().cloned().unwrap_or_default();
            fields.remove(*key);
            *node = fields.into();
        }
        ([key, rest @ ..], _) => set(&mut node[*key], rest, value),
        ([], _) => {}
    }
}
