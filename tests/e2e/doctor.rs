//! The executable in a person's hands, and the role that the manual gives the token.

use talos_lab::{Options, Pve, Storage};

use crate::harness::{Cli, PROVIDER, Project, Run};

fn doctor(project: &Project) -> Run {
    project.tool(PROVIDER, &["doctor"])
}

/// The privileges that the manual's `pveum` command grants.
fn documented_role(pve: Pve) -> Vec<String> {
    let guide = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/guides/first-cluster.md")).unwrap();
    let listed = guide.split("pveum role add Talos --privs \"").nth(1).unwrap().split('"').next().unwrap();
    let listed = if pve == Pve::V8 { listed.replace("VM.GuestAgent.Audit", "VM.Monitor") } else { listed.to_owned() };
    let mut role: Vec<String> = listed.split_whitespace().filter(|word| *word != "\\").map(str::to_owned).collect();
    role.sort();
    role
}

/// Every other test builds with the lab's token, so a role that equals that token's is enough.
#[test]
fn the_documented_role_is_the_labs_and_each_privilege_is_missed() {
    for pve in [Pve::V8, Pve::V9] {
        let project = Project::with(Cli::Tofu, Options { pve, ..Options::default() });
        let (lab, role) = (project.lab(), documented_role(pve));
        assert_eq!(lab.privileges(), role);
        doctor(&project).succeeds().says("A cluster can be built here").never_says("warn").never_says("pveum");
        doctor(&project).says("Sys.Modify: not held");
        for privilege in &role {
            lab.revoke(privilege);
            let run = doctor(&project);
            run.says(&format!("{privilege}: missing on"))
                .says(&format!("pveum role add TalosMissing --privs {privilege} "));
            run.says("--tokens 'terraform@pve!lab'");
            assert_eq!(run.code == Some(0), run.text().contains(&format!("warn {privilege}:")), "{privilege}");
            lab.grant(privilege);
        }
        assert!(lab.requests().iter().all(|request| request.method == "GET"));
    }
}

#[test]
fn what_is_wrong_with_a_site_is_named_with_its_fix() {
    let options = Options { storages: vec![Storage::stock_local()], bridges: vec![], ..Options::default() };
    let mut project = Project::with(Cli::Tofu, options);
    project.lab().host_offline("pve3");
    project.set_env("TALOS_IMAGE_FACTORY_URL", "http://127.0.0.1:1");
    let run = doctor(&project);
    run.fails_with("FAIL pve1: it shows no storage for `images` content").says("FAIL pve2: it shows no bridge");
    run.says("warn pve3: it is offline").says("FAIL endpoint").says("FAIL factory").says("pvesm set local --content");

    let (fingerprint, token) = (project.lab().fingerprint(), project.lab().api_token());
    project.unset_env("PROXMOX_VE_CA_FILE");
    doctor(&project).fails_with("FAIL certificate").says(&fingerprint).never_says("VM.Audit");
    project.set_env("PROXMOX_VE_FINGERPRINTS", fingerprint);
    doctor(&project).says("is trusted").says("runs Proxmox VE 9.2");
    project.set_env("PROXMOX_VE_API_TOKEN", format!("{token}hunter2"));
    doctor(&project).fails_with("Proxmox refused the credentials").never_says("hunter2");
    project.set_env("PROXMOX_VE_API_TOKEN", "hunter2");
    doctor(&project).fails_with("USER@REALM!NAME=SECRET").never_says("hunter2");
    project.unset_env("PROXMOX_VE_API_TOKEN");
    doctor(&project).fails_with("PROXMOX_VE_API_TOKEN");

    let version = format!("terraform-provider-talos {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(project.tool(PROVIDER, &["--version"]).succeeds().stdout, version);
    project.tool(PROVIDER, &["--help"]).succeeds().says("talos-proxmox/talos").says("doctor");
    project.tool(PROVIDER, &["docter"]).fails_with("By hand it takes");
}
