//! The HCL in the manual. It names addresses outside loopback, so it is validated, and never planned or applied.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use super::{assert_none, files, pages, read};
use crate::harness::{Cli, Project, with_both_clis};

with_both_clis!(every_snippet_is_valid);

/// What snippets read with `file`.
const FILES: [(&str, &str); 3] = [
    ("worker.yaml", "version: v1alpha1\nmachine: {type: worker}\n"),
    ("gpu.yaml", "machine: {nodeLabels: {gpu: present}}\n"),
    (".ssh/id_ed25519.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n"),
];

/// The CLI skips a provider block that nothing uses, so each gets a user.
const USERS: [(&str, &str); 2] = [
    ("provider \"talos\"", "resource \"talos_image_factory_schematic\" \"user\" {}"),
    ("provider \"helm\"", "resource \"helm_release\" \"user\" {\n name = \"user\"\n chart = \"user\"\n}"),
];

/// Faults that only the provider can find. Each must be reported, or a pass would mean nothing.
const CANARIES: [(&str, &str); 2] = [
    ("canary_provider", "provider \"talos\" {\n image_factory_url = \"no URL\"\n}\n"),
    ("canary_resource", "resource \"talos_proxmox_bridge\" \"b\" {\n host = \"pve1\"\n name = \"no name\"\n}\n"),
];

struct Snippet {
    /// Its page and line, as a module's name.
    name: String,
    /// The file that a comment above it says it is taken from.
    excerpt_of: Option<String>,
    hcl: String,
}

/// The reference examples are among them, since each is on its page.
fn snippets() -> Vec<Snippet> {
    let block = Regex::new(r"(?ms)^(?:<!-- (\S+) -->\n)? *```(?:hcl|terraform|tf)\n(.*?)^ *```").unwrap();
    let mut all = Vec::new();
    for page in pages() {
        let (text, stem) = (read(&page), page.with_extension("").display().to_string().replace('/', "_"));
        all.extend(block.captures_iter(&text).map(|found| Snippet {
            name: format!("{stem}_{}", text[..found.get(2).unwrap().start()].lines().count()),
            excerpt_of: found.get(1).map(|file| file.as_str().to_owned()),
            hcl: found[2].to_owned(),
        }));
    }
    all
}

#[test]
fn excerpts_are_in_their_files() {
    let excerpts: Vec<_> = snippets().into_iter().filter_map(|each| Some((each.excerpt_of.clone()?, each))).collect();
    assert!(!excerpts.is_empty());
    for (file, Snippet { name, hcl, .. }) in excerpts {
        assert!(read(&file).contains(&hcl), "{name} is not a part of {file}");
    }
}

/// Each snippet is a module of one root, so that one run checks them all.
fn every_snippet_is_valid(cli: Cli) {
    let (project, context, mut root) = (Project::offline(cli), Context::new(), String::new());
    project.provide(&["helm"]);
    for (name, text) in FILES {
        project.write(name, text);
    }
    let is_known = |each: &Snippet| {
        matches!(cli, Cli::Terraform) || !["action \"", "list \""].iter().any(|kind| each.hcl.contains(kind))
    };
    let snippets = snippets()
        .into_iter()
        .filter(|each| each.excerpt_of.is_none() && is_known(each))
        .map(|each| (each.name, each.hcl));
    for (name, hcl) in snippets.chain(CANARIES.map(|(name, hcl)| (name.to_owned(), hcl.to_owned()))) {
        let (whole, variables) = context.complete(&hcl);
        // Only the root may list, so each gets a name of its own.
        if hcl.starts_with("list ") {
            project.write(&format!("{name}.tfquery.hcl"), &hcl.replacen("\" \"", &format!("\" \"{name}_"), 1));
            continue;
        }
        // Only the root may import.
        if hcl.contains("import {") {
            project.write(&format!("{name}.tf"), &whole);
            continue;
        }
        let requirement = "terraform {\n required_providers { talos = { source = \"talos-proxmox/talos\" } }\n}\n";
        let requirement = if hcl.contains("required_providers") { "" } else { requirement };
        project.write(&format!("{name}/main.tf"), &(whole + requirement));
        let arguments: String = variables.iter().map(|variable| format!("{variable} = null\n")).collect();
        root += &format!("module \"{name}\" {{\nsource = \"./{name}\"\n{arguments}}}\n");
    }
    project.configure(root).run(&["get"]).succeeds();

    let report: Value = serde_json::from_str(
        &project
            .run(if matches!(cli, Cli::Terraform) { &["validate", "-json", "-query"] } else { &["validate", "-json"] })
            .stdout,
    )
    .unwrap();
    let errors = report["diagnostics"].as_array().unwrap().iter().filter(|each| each["severity"] == "error");
    let errors = errors.map(|each| format!("{}: {}: {}", each["range"]["filename"], each["summary"], each["detail"]));
    let (expected, faults): (Vec<_>, Vec<_>) = errors.partition(|error| error.starts_with("\"canary_"));
    assert_none(&faults);
    for (name, _) in CANARIES {
        assert!(expected.iter().any(|error| error.contains(name)), "{name} passed");
    }
}

/// What a snippet may use without declaring it: any variable, and any block of a resource's or data source's example.
struct Context {
    /// Each block's address, first words and text.
    blocks: Vec<(String, String, String)>,
    variable: Regex,
}

impl Context {
    fn new() -> Self {
        let block = Regex::new(r#"(?ms)^((resource|data) "(\w+)" "(\w+)") \{(?:\}$|.*?^\}$)"#).unwrap();
        let mut blocks = Vec::new();
        for file in [files("examples/resources", "tf"), files("examples/data-sources", "tf")].concat() {
            blocks.extend(block.captures_iter(&read(file)).map(|found| {
                let mode = if &found[2] == "data" { "data." } else { "" };
                (format!("{mode}{}.{}", &found[3], &found[4]), found[1].to_owned(), found[0].to_owned())
            }));
        }
        Self { blocks, variable: Regex::new(r"\bvar\.(\w+)").unwrap() }
    }

    /// The snippet with all that it refers to, and the variables of that whole.
    fn complete(&self, snippet: &str) -> (String, BTreeSet<String>) {
        let mut hcl = snippet.to_owned();
        while let Some((.., block)) =
            self.blocks.iter().find(|(address, head, _)| hcl.contains(address) && !hcl.contains(head))
        {
            hcl += &format!("{block}\n");
        }
        for (_, user) in USERS.iter().filter(|(provider, _)| snippet.contains(provider)) {
            hcl += &format!("{user}\n");
        }
        let variables: BTreeSet<String> = self.variable.captures_iter(&hcl).map(|found| found[1].to_owned()).collect();
        for head in variables.iter().map(|name| format!("variable \"{name}\"")).filter(|head| !snippet.contains(head)) {
            hcl += &format!("{head} {{}}\n");
        }
        (hcl, variables)
    }
}
