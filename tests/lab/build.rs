//! Compiles the lab's own subsets of the Talos API, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["machine.proto", "cosi.proto"], ["proto"])?;
    // Maps are ordered, so that equal resources have equal bytes.
    tonic_prost_build::configure().btree_map(".").build_client(false).build_server(false).compile_fds(descriptors)?;
    Ok(())
}
