//! The privileges of the documented role, and whether we hold them.

use super::Report;
use crate::proxmox::{ApiError, Client, VM_PRIVILEGES, agent_privilege};

/// Each privilege with the tree that it is needed in, and what it is for. No cluster can be built without
/// these and those of any VM.
const NEEDED: [(&str, &str, &str); 6] = [
    ("Datastore.Audit", "/storage", "see storages"),
    ("Datastore.AllocateSpace", "/storage", "make disks"),
    ("Datastore.AllocateTemplate", "/storage", "store images and seeds"),
    ("Datastore.Allocate", "/storage", "delete seeds"),
    ("SDN.Use", "/sdn", "plug NICs into bridges"),
    ("Sys.AccessNetwork", "/nodes", "have hosts download images"),
];

/// The same for what only some configurations do.
const USEFUL: [(&str, &str, &str); 8] = [
    ("VM.Migrate", "/vms", "change `host`"),
    ("VM.Clone", "/vms", "use `clone`"),
    ("VM.Config.Cloudinit", "/vms", "use a cloud-init drive"),
    ("Sys.Audit", "/", "find the hosts' addresses for snippets"),
    ("Pool.Audit", "/pool", "use `pool`"),
    ("Pool.Allocate", "/pool", "change `pool`"),
    ("Mapping.Audit", "/mapping", "see PCI mappings"),
    ("Mapping.Use", "/mapping", "use `pci`"),
];

/// What the documented role leaves out, since it changes the hosts themselves.
const BEYOND: (&str, &str, &str) = ("Sys.Modify", "/nodes", "change bridges, or on / to set `startup`");
const ROLE: &str = "TalosMissing";

pub(super) async fn check(report: &mut Report, proxmox: &Client, major: u32) -> Result<(), ApiError> {
    let (grants, principal) = (proxmox.grants().await?, proxmox.principal());
    let agent = (agent_privilege(major), "/vms", "find addresses from DHCP");
    let needed = VM_PRIVILEGES.map(|(privilege, purpose)| (privilege, "/vms", purpose)).into_iter().chain(NEEDED);
    let all =
        needed.map(|each| (each, true)).chain(USEFUL.into_iter().chain([agent, BEYOND]).map(|each| (each, false)));
    let mut missing = Vec::new();
    for ((privilege, tree, purpose), is_needed) in all {
        let paths = grants.iter().filter(|(_, held)| held.contains(privilege)).map(|(path, _)| path.as_str());
        let paths: Vec<&str> = paths.filter(|path| *path == "/" || (tree != "/" && path.starts_with(tree))).collect();
        if paths.contains(&"/") || paths.contains(&tree) {
            report.fine(privilege, format!("held, to {purpose}"));
        } else if !paths.is_empty() {
            report.fine(privilege, format!("held only on {}, to {purpose} there", paths.join(", ")));
        } else if privilege == BEYOND.0 {
            report.fine(privilege, format!("not held, and needed only to {purpose}"));
        } else {
            let say = if is_needed { Report::fault } else { Report::doubt };
            say(report, privilege, format!("missing on {tree}, so {principal} cannot {purpose}"));
            missing.push(privilege);
        }
    }
    if !missing.is_empty() {
        let (user, token) = principal.split_once('!').map_or((principal, None), |(user, _)| (user, Some(principal)));
        report.prescribe(&["pveum", "role", "add", ROLE, "--privs", &missing.join(" ")]);
        report.prescribe(&["pveum", "acl", "modify", "/", "--users", user, "--roles", ROLE]);
        // A token with privilege separation holds only what both it and its user were granted.
        token.inspect(|token| report.prescribe(&["pveum", "acl", "modify", "/", "--tokens", token, "--roles", ROLE]));
    }
    Ok(())
}
