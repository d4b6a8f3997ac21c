//! The reference pages, in the layout that the registries read. `make docs` rewrites them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::schema::{Attribute, Attributes, Block, Function, Kind, SCHEMA, passed};
use super::{assert_none, files, read, repository};

const NOTES: &str = "<!-- Notes, which are edited here. `make docs` writes the rest of this page. -->";
const END_OF_NOTES: &str = "<!-- End of notes. -->";

/// Every other resource needs an identity, and an `import.sh` beside its example.
const WITHOUT_IMPORT: [&str; 7] = [
    "talos_cluster_kubeconfig",
    "talos_etcd_defragment",
    "talos_etcd_snapshot",
    "talos_kubernetes",
    "talos_machine_configuration_apply",
    "talos_proxmox_cluster",
    "talos_reboot",
];

#[test]
fn the_pages_follow_the_schema_and_the_examples() {
    let types = SCHEMA.types().map(|(kind, name, block)| (location(kind, name), type_page(kind, name, block)));
    let functions =
        SCHEMA.functions.iter().map(|(name, each)| (format!("functions/{name}.md"), function_page(name, each)));
    let pages = types.chain(functions).chain([("index.md".to_owned(), index())]);
    let pages: BTreeMap<PathBuf, Page> = pages.map(|(path, page)| (PathBuf::from("docs").join(path), page)).collect();

    let mut faults = Vec::new();
    for (path, page) in &pages {
        let file = repository().join(path);
        let old = std::fs::read_to_string(&file).unwrap_or_default();
        let notes = old.split_once(NOTES).and_then(|(_, rest)| rest.split_once(END_OF_NOTES));
        let Some(notes) = notes.map(|(notes, _)| notes).or(old.is_empty().then_some("")) else {
            faults.push(format!("{} has lost one of the two comments around its notes", path.display()));
            continue;
        };
        let new = page.around(notes.trim());
        if std::env::var_os("REWRITE_DOCS").is_some() {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, new).unwrap();
        } else if new != old {
            faults.push(format!("{} is stale; run `make docs`", path.display()));
        }
    }
    let present = ["resources", "data-sources", "ephemeral-resources", "list-resources", "actions", "functions"];
    let present = present.iter().flat_map(|folder| files(format!("docs/{folder}"), "md"));
    let orphans = present.filter(|path| !pages.contains_key(path));
    faults.extend(orphans.map(|path| format!("{} describes nothing that the provider has", path.display())));
    assert_none(&faults);
}

struct Page {
    title: String,
    subcategory: &'static str,
    summary: String,
    /// What stands above the notes, and below them.
    head: Vec<String>,
    tail: Vec<String>,
}

impl Page {
    fn around(&self, notes: &str) -> String {
        let Self { title, subcategory, summary, head, tail } = self;
        let front =
            format!("---\npage_title: {title:?}\nsubcategory: {subcategory:?}\ndescription: |-\n  {summary}\n---");
        let parts = [front.as_str()].into_iter().chain(head.iter().map(String::as_str));
        let parts = parts.chain([NOTES, notes, END_OF_NOTES]).chain(tail.iter().map(String::as_str));
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
    }
}

/// Where a type's page is, under `docs`.
fn location(kind: Kind, name: &str) -> String {
    format!("{}s/{}.md", kind.slug(), name.trim_start_matches("talos_"))
}

fn index() -> Page {
    let block = &SCHEMA.provider.block;
    let types = SCHEMA.types().map(|(kind, name, _)| (kind.title(), name, location(kind, name)));
    let functions = SCHEMA.functions.keys().map(|name| ("Function", name.as_str(), format!("functions/{name}.md")));
    let mut links = BTreeMap::<&str, Vec<String>>::new();
    for (kind, name, page) in types.chain(functions) {
        links.entry(kind).or_default().push(format!("[`{name}`]({page})"));
    }
    let rows: Vec<String> = links.iter().rev().map(|(kind, all)| format!("| {kind}s | {} |", all.join(", "))).collect();
    Page {
        title: "Provider: Talos".to_owned(),
        subcategory: "",
        summary: block.description.clone(),
        head: vec!["# Talos Provider".to_owned(), block.description.clone(), example("provider/provider.tf")],
        tail: vec![
            schema(&block.attributes, None),
            format!("## Reference\n\n| Kind | Pages |\n|---|---|\n{}", rows.join("\n")),
        ],
    }
}

fn type_page(kind: Kind, name: &str, block: &Block) -> Page {
    let is_ours = ["talos_proxmox_", "talos_nocloud_", "talos_kubernetes", "talos_etcd_", "talos_reboot"]
        .iter()
        .any(|start| name.starts_with(start));
    let origin = "It has the schema of the type of that name in \
        [`siderolabs/talos` 0.11](../guides/migration.md#the-types-of-siderolabstalos).";
    let folder = format!("{}s/{name}", kind.slug());
    let import = match kind {
        Kind::Resource if WITHOUT_IMPORT.contains(&name) => "## Import\n\nIt cannot be imported.".to_owned(),
        Kind::Resource => {
            format!("## Import\n\n```shell\n{}```\n\n{}", read(format!("examples/{folder}/import.sh")), identity(name))
        }
        _ => String::new(),
    };
    Page {
        title: format!("{name} {} - talos", kind.title()),
        subcategory: if is_ours { "Clusters and VMs" } else { "Compatible with siderolabs/talos" },
        summary: block.description.clone(),
        head: vec![
            format!("# {name} ({})", kind.title()),
            block.description.clone(),
            if is_ours { "" } else { origin }.to_owned(),
            example(&format!("{folder}/{}.{}", kind.slug(), if kind == Kind::List { "tfquery.hcl" } else { "tf" })),
        ],
        tail: vec![schema(&block.attributes, Some(name).filter(|_| kind == Kind::Resource)), import],
    }
}

fn identity(resource: &str) -> String {
    let keys = SCHEMA.resource_identity_schemas[resource].attributes.iter().map(|(name, key)| {
        let optional = if key.required_for_import { "" } else { ", optional" };
        format!("- `{name}` ({}{optional}) {}", type_name(&key.r#type), key.description)
    });
    format!(
        "From Terraform and OpenTofu 1.12, an `import` block also takes an `identity`:\n\n{}",
        Vec::from_iter(keys).join("\n")
    )
}

fn function_page(name: &str, function: &Function) -> Page {
    let (mut signature, mut arguments) = (Vec::new(), Vec::new());
    for each in &function.parameters {
        let (kind, nullable) = (type_name(&each.r#type), if each.is_nullable { ", nullable" } else { "" });
        signature.push(format!("{} {kind}", each.name));
        arguments.push(format!("1. `{}` ({kind}{nullable}) {}", each.name, each.description));
    }
    let signature = format!("{name}({}) {}", signature.join(", "), type_name(&function.return_type));
    Page {
        title: format!("{name} Function - talos"),
        subcategory: "",
        summary: function.summary.clone(),
        head: vec![
            format!("# {name} (Function)"),
            function.description.clone(),
            example(&format!("functions/{name}/function.tf")),
        ],
        tail: vec![
            format!("## Signature\n\n```text\n{signature}\n```"),
            format!("## Arguments\n\n{}", arguments.join("\n")),
        ],
    }
}

fn example(path: &str) -> String {
    format!("## Example Usage\n\n```terraform\n{}```", read(format!("examples/{path}")))
}

/// `resource` is the one whose page this is.
fn schema(attributes: &Attributes, resource: Option<&str>) -> String {
    let mut sections = vec!["## Schema".to_owned()];
    for group in ["Required", "Optional", "Read-Only"] {
        let members = attributes.iter().filter(|(_, attribute)| group_of(attribute) == group);
        let lines: Vec<String> = members.flat_map(|(name, attribute)| entry(name, attribute, resource)).collect();
        sections.extend((!lines.is_empty()).then(|| format!("### {group}\n\n{}", lines.join("\n"))));
    }
    sections.join("\n\n")
}

fn group_of(attribute: &Attribute) -> &'static str {
    match attribute {
        Attribute { required: true, .. } => "Required",
        Attribute { optional: true, .. } => "Optional",
        _ => "Read-Only",
    }
}

/// The lines of the attribute at `path`, and of its fields.
fn entry(path: &str, attribute: &Attribute, resource: Option<&str>) -> Vec<String> {
    let depth = path.matches('.').count();
    let kind = match attribute.nested_type.as_ref().map(|nested| nested.nesting_mode.as_str()) {
        None => type_name(&attribute.r#type),
        Some("single") => "object".to_owned(),
        Some(collection) => format!("{collection} of object"),
    };
    let flags = [
        (attribute.required && depth > 0, ", required"),
        (attribute.sensitive, ", sensitive"),
        (attribute.write_only, ", write-only"),
        (attribute.deprecated, ", deprecated"),
    ];
    let flags: String = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
    let name = path.rsplit('.').next().unwrap();
    let line = format!("{}- `{name}` ({kind}{flags}) {}", "  ".repeat(depth), attribute.description);
    let Some(nested) = &attribute.nested_type else { return vec![line] };
    match passed(path) {
        Some(object) if object.is_opaque => vec![line],
        Some(object) if resource != Some(object.home) => {
            let home = location(Kind::Resource, object.home);
            vec![format!("{line} Fields: see [`{}`](../{home}#read-only).", object.names[0])]
        }
        _ => {
            let fields = nested.attributes.iter();
            let fields = fields.flat_map(|(name, field)| entry(&format!("{path}.{name}"), field, resource));
            std::iter::once(line).chain(fields).collect()
        }
    }
}

/// A type, from the form that it has in JSON.
fn type_name(kind: &Value) -> String {
    match (kind.as_str(), kind[0].as_str(), &kind[1]) {
        (Some(simple), ..) => simple.to_owned(),
        (_, Some("object"), Value::Object(fields)) => {
            let fields: Vec<String> =
                fields.iter().map(|(name, kind)| format!("{name}: {}", type_name(kind))).collect();
            format!("{{ {} }}", fields.join(", "))
        }
        (_, collection, item) => format!("{} of {}", collection.unwrap(), type_name(item)),
    }
}
