//! The archives of `make dist`, as far as this machine can run them. `make platforms` sets `DIST`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::harness::{Cli, Project, tool};

const PREFIX: &str = concat!("terraform-provider-talos_", env!("CARGO_PKG_VERSION"));
const PROGRAM: &str = concat!("terraform-provider-talos_v", env!("CARGO_PKG_VERSION"));
const IN_REGISTRY: &str = "registry.opentofu.org/talos-proxmox/talos";

/// Installs the archive of a platform through a mirror, with `tofu init` if it is this machine's. Returns the program.
fn install(project: &Project, platform: &str) -> PathBuf {
    let (dist, zip) = (PathBuf::from(std::env::var("DIST").unwrap()), format!("{PREFIX}_{platform}.zip"));
    let mirror = project.path("mirror");
    std::fs::create_dir_all(mirror.join(IN_REGISTRY)).unwrap();
    std::fs::copy(dist.join(&zip), mirror.join(IN_REGISTRY).join(&zip)).unwrap();
    project.write("cli.tfrc", &format!("provider_installation {{\nfilesystem_mirror {{\npath = {mirror:?}\n}}\n}}\n"));
    project.use_example("first-cluster");
    if platform == "linux_amd64" {
        project.run(&["init"]).succeeds().says("Installed talos-proxmox/talos");
        return project
            .path(".terraform/providers")
            .join(IN_REGISTRY)
            .join(env!("CARGO_PKG_VERSION"))
            .join(platform)
            .join(PROGRAM);
    }
    let lock = ["providers", "lock", "-fs-mirror=mirror", &format!("-platform={platform}")];
    project.run(&lock).succeeds().says(platform);
    std::fs::remove_file(project.path(".terraform.lock.hcl")).unwrap();
    project.tool("unzip", &[dist.join(zip).to_str().unwrap(), "-d", "unpacked"]).succeeds();
    project.path("unpacked").join(if platform.starts_with("windows") {
        format!("{PROGRAM}.exe")
    } else {
        PROGRAM.to_owned()
    })
}

/// Makes the CLI start a program through an emulator.
fn emulate(project: &Project, emulator: &str, program: &Path) {
    let script = project
        .write("emulated/terraform-provider-talos", &format!("#!/bin/sh\nexec {:?} {program:?}\n", tool(emulator)));
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    let overrides = format!("\"talos-proxmox/talos\" = {:?}", project.path("emulated"));
    project.write("cli.tfrc", &format!("provider_installation {{\ndev_overrides {{\n{overrides}\n}}\n}}\n"));
}

fn assert_static(program: &Path) {
    let bytes = std::fs::read(program).unwrap();
    let names_loader = |name: &[u8]| bytes[..4096].windows(name.len()).any(|window| window == name);
    assert!(bytes.starts_with(b"\x7fELF") && !names_loader(b"/ld-"), "{program:?} needs a dynamic loader");
}

fn build_the_demo(project: &Project) {
    project.start(&["apply", "-auto-approve"]).wait_patiently().succeeds().says("8 added");
    project.assert_no_changes();
    assert_eq!((project.lab().etcd_voters(), project.lab().vms().len()), (3, 6));
}

#[test]
#[ignore = "needs DIST"]
fn linux_amd64_installs_and_builds_a_cluster() {
    let project = Project::new(Cli::Tofu);
    assert_static(&install(&project, "linux_amd64"));
    build_the_demo(&project);
}

#[test]
#[ignore = "needs DIST"]
fn linux_arm64_builds_a_cluster_under_qemu() {
    let project = Project::new(Cli::Tofu);
    let program = install(&project, "linux_arm64");
    assert_static(&program);
    emulate(&project, "qemu-aarch64", &program);
    build_the_demo(&project);
}

#[test]
#[ignore = "needs DIST"]
fn windows_amd64_gives_its_schema_under_wine() {
    let mut project = Project::offline(Cli::Tofu);
    let program = install(&project, "windows_amd64");
    project.set_env("WINEPREFIX", project.path("wine").display());
    project.set_env("WINEDEBUG", "-all");
    // Wine would offer to download these two.
    project.set_env("WINEDLLOVERRIDES", "mscoree,mshtml=");
    project.tool("wine", &["wineboot", "--init"]).succeeds();
    if !project.path("wine/drive_c/windows/system32/bcryptprimitives.dll").exists() {
        // Windows has had it since version 8, and Rust's standard library takes its randomness from there.
        let source = "unsigned char SystemFunction036(void *, unsigned long);\n\
            __declspec(dllexport) int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }\n";
        project.write("prng.c", source);
        let compile = [
            "cc",
            "-target",
            "x86_64-windows-gnu",
            "-shared",
            "prng.c",
            "-ladvapi32",
            "-o",
            "unpacked/bcryptprimitives.dll",
        ];
        project.tool("zig", &compile).succeeds();
    }
    emulate(&project, "wine", &program);
    project.run(&["providers", "schema", "-json"]).succeeds().says("\"talos_proxmox_node\":{");
    project.run(&["validate"]).succeeds();
    project.tool("wineserver", &["--wait"]).succeeds();
}
