//! The provider's schema, as `terraform providers schema -json` gives it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::harness::{Cli, Project};

pub static SCHEMA: LazyLock<Provider> = LazyLock::new(|| {
    let run = Project::offline(Cli::Terraform).configure("").run(&["providers", "schema", "-json"]);
    let all: Value = serde_json::from_str(&run.succeeds().stdout).unwrap();
    Provider::deserialize(&all["provider_schemas"]["registry.terraform.io/talos-proxmox/talos"]).unwrap()
});

#[derive(Deserialize)]
pub struct Provider {
    pub provider: Type,
    resource_schemas: BTreeMap<String, Type>,
    data_source_schemas: BTreeMap<String, Type>,
    ephemeral_resource_schemas: BTreeMap<String, Type>,
    list_resource_schemas: BTreeMap<String, Type>,
    action_schemas: BTreeMap<String, Type>,
    pub resource_identity_schemas: BTreeMap<String, Identity>,
    pub functions: BTreeMap<String, Function>,
}

impl Provider {
    pub fn types(&self) -> impl Iterator<Item = (Kind, &str, &Block)> {
        let kinds = [
            (Kind::Resource, &self.resource_schemas),
            (Kind::DataSource, &self.data_source_schemas),
            (Kind::Ephemeral, &self.ephemeral_resource_schemas),
            (Kind::List, &self.list_resource_schemas),
            (Kind::Action, &self.action_schemas),
        ];
        kinds
            .into_iter()
            .flat_map(|(kind, types)| types.iter().map(move |(name, each)| (kind, name.as_str(), &each.block)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Resource,
    DataSource,
    Ephemeral,
    List,
    Action,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Resource => "Resource",
            Self::DataSource => "Data Source",
            Self::Ephemeral => "Ephemeral Resource",
            Self::List => "List Resource",
            Self::Action => "Action",
        }
    }

    /// What its examples are called. Their folder, and that of its pages, is the plural.
    pub fn slug(self) -> String {
        self.title().to_lowercase().replace(' ', "-")
    }
}

#[derive(Deserialize)]
pub struct Type {
    pub block: Block,
}

#[derive(Deserialize)]
pub struct Identity {
    pub attributes: BTreeMap<String, IdentityKey>,
}

#[derive(Deserialize)]
pub struct IdentityKey {
    pub description: String,
    pub r#type: Value,
    #[serde(default)]
    pub required_for_import: bool,
}

#[derive(Deserialize)]
pub struct Block {
    pub description: String,
    pub attributes: Attributes,
}

pub type Attributes = BTreeMap<String, Attribute>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub description: String,
    pub r#type: Value,
    pub nested_type: Option<Nested>,
    pub required: bool,
    pub optional: bool,
    pub sensitive: bool,
    pub write_only: bool,
    pub deprecated: bool,
}

#[derive(Deserialize)]
pub struct Nested {
    pub attributes: Attributes,
    pub nesting_mode: String,
}

#[derive(Deserialize)]
pub struct Function {
    pub description: String,
    pub summary: String,
    pub parameters: Vec<Parameter>,
    pub return_type: Value,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub name: String,
    pub description: String,
    pub r#type: Value,
    #[serde(default)]
    pub is_nullable: bool,
}

/// An object that one resource gives and others take whole, so that nobody writes its fields.
pub struct Passed {
    /// The attributes that hold it. The first is the one that gives it.
    pub names: &'static [&'static str],
    /// The resource that gives it, whose page lists its fields.
    pub home: &'static str,
    /// Whether not even that page does.
    pub is_opaque: bool,
}

const PASSED: [Passed; 5] = [
    Passed { names: &["handle", "cluster"], home: "talos_proxmox_cluster", is_opaque: true },
    Passed { names: &["member", "nodes"], home: "talos_proxmox_node", is_opaque: false },
    Passed { names: &["seed", "nocloud"], home: "talos_nocloud_snippet", is_opaque: false },
    Passed { names: &["machine_secrets"], home: "talos_machine_secrets", is_opaque: false },
    Passed {
        names: &["client_configuration", "client_configuration_wo"],
        home: "talos_machine_secrets",
        is_opaque: false,
    },
];

/// Which such object the nested attribute at `path` holds.
pub fn passed(path: &str) -> Option<&'static Passed> {
    PASSED.iter().find(|object| object.names.contains(&path))
}
