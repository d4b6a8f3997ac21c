//! The provider's executable: a plugin when OpenTofu or Terraform starts it, and a small command when a person does.

#![expect(clippy::print_stdout, reason = "by hand, stdout is for people")]

use std::error::Error;
use std::process::ExitCode;

use talos_provider::plugin::{Launch, log};
use talos_provider::status::Status;
use talos_provider::{cause, doctor, resources};

const VERSION: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));
const HELP: &str = concat!(
    "\
This is a provider plugin, which OpenTofu or Terraform starts by itself. Name it in a configuration:

  terraform {
    required_providers { talos = { source = \"",
    env!("REGISTRY_NAMESPACE"),
    "/talos\" } }
  }

By hand it takes:

  doctor      Check, without changing anything, that a cluster can be built on the Proxmox that
              PROXMOX_VE_ENDPOINT, PROXMOX_VE_API_TOKEN and PROXMOX_VE_CA_FILE name
  status      Show which node is at which step there, and who waits for whom
  --version   Print the version
  --help      Print this"
);

/// An unoptimised build nests the futures of a rollout deeper than the default allows. Unused stack costs no memory.
const STACK_SIZE: usize = 8 << 20;
/// The CLI asks for ten things at once, and they mostly wait. Each further thread only costs memory and start-up time.
const THREADS: usize = 2;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("terraform-provider-talos: {}", cause::chain(&*error));
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().worker_threads(THREADS).thread_stack_size(STACK_SIZE);
    if let Some(launch) = Launch::from_env() {
        log::init();
        runtime.build()?.block_on(launch.serve(resources::registry))?;
        return Ok(ExitCode::SUCCESS);
    }
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["doctor"] => {
            let dc = resources::datacenter_from_environment()?;
            let report = runtime.build()?.block_on(doctor::examine(&dc.proxmox, &dc.factory));
            println!("{report}");
            return Ok(if report.is_fit() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        ["status"] => {
            let dc = resources::datacenter_from_environment()?;
            println!("{}", runtime.build()?.block_on(Status::read(&dc))?);
        }
        ["--version" | "-version" | "-V" | "version"] => println!("{VERSION}"),
        ["--help" | "-help" | "-h" | "help"] | ["doctor" | "status", "--help" | "-h"] => println!("{HELP}"),
        _ => {
            eprintln!("{HELP}");
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}
