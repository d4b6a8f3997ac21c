//! Compiles the protobuf subsets beside this file, without `protoc`, and passes on the registry namespace and the profile.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=Cargo.toml");
    let manifest = std::fs::read_to_string("Cargo.toml")?;
    let namespace = manifest.lines().find_map(|line| line.strip_prefix("namespace = ")).ok_or("no namespace is set")?;
    println!("cargo::rustc-env=REGISTRY_NAMESPACE={}", namespace.trim_matches('"'));
    println!("cargo::rustc-check-cfg=cfg(dev_build)");
    if std::env::var("PROFILE")? == "debug" {
        println!("cargo::rustc-cfg=dev_build");
    }
    let served = protox::compile(["tfplugin6.proto", "plugin.proto"], ["proto"])?;
    tonic_prost_build::configure().build_client(false).compile_fds(served)?;
    let called = protox::compile(["machine.proto", "cosi.proto"], ["proto"])?;
    let client = tonic_prost_build::configure().build_server(false).build_transport(false);
    client.bytes(".cosi.resource.Json").bytes(".cosi.resource.Manifest").compile_fds(called)?;
    Ok(())
}
