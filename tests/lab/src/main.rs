//! `talos-lab`: runs a command against a fresh lab.

use std::error::Error;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use lexopt::prelude::*;
use talos_lab::{Lab, Options, Pve};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "\
Runs COMMAND against a simulated Proxmox VE cluster, Talos nodes and image factory.

Usage: talos-lab [OPTIONS] -- COMMAND...
       talos-lab --as-kvm VERSION ADDRESS QEMU-ARGUMENTS...

Options:
  --hosts N          Proxmox hosts, called pve1 to pveN [default: 3]
  --pve 8|9          Proxmox release [default: 9]
  --boot-ms MS       Time that a node takes to boot [default: 300]
  --task-ms MS       Time that a Proxmox task takes [default: 30]
  --latency-ms MS    Time added to every call [default: 0]
  --real-kubernetes  Serve Kubernetes with etcd and kube-apiserver from PATH
  --kvm ADDRESS      Supply only nodes and the factory, to a real Proxmox
  --report FILE      Keep a JSON report in FILE
  -h, --help         Show this text

COMMAND gets PROXMOX_VE_ENDPOINT, PROXMOX_VE_API_TOKEN, PROXMOX_VE_CA_FILE,
TALOS_IMAGE_FACTORY_URL, TF_VAR_subnet and CHECKPOINT_DISABLE.

With --as-kvm it stands in for QEMU of that VERSION on a real Proxmox host, and
has the lab that was given --kvm ADDRESS run the guest.

The exit status is COMMAND's, or 70 if it broke a promise: lost quorum, made a
second etcd, deleted what was not its own, sent a config over unverified TLS,
or gave two VMs one address.
";

const BAD_USAGE: u8 = 64;
const NO_LAB: u8 = 69;
const VIOLATION: u8 = 70;
const NO_COMMAND: u8 = 127;

enum Invocation {
    Help,
    Run { options: Box<Options>, program: OsString, arguments: Vec<OsString> },
    Kvm { version: [u32; 3], lab: SocketAddr, command_line: Vec<String> },
}

fn parse() -> Result<Invocation, lexopt::Error> {
    let mut options = Box::<Options>::default();
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("hosts") => options.hosts = parser.value()?.parse()?,
            Long("pve") => {
                options.pve = parser.value()?.parse_with(|release| match release {
                    "8" => Ok(Pve::V8),
                    "9" => Ok(Pve::V9),
                    _ => Err("expected 8 or 9"),
                })?;
            }
            Long("boot-ms") => options.boot = milliseconds(&mut parser)?,
            Long("task-ms") => options.task = milliseconds(&mut parser)?,
            Long("latency-ms") => options.latency = milliseconds(&mut parser)?,
            Long("real-kubernetes") => options.real_kubernetes = true,
            Long("kvm") => options.kvm = Some(parser.value()?.parse()?),
            Long("as-kvm") => {
                let (version, lab) = (parser.value()?.parse_with(qemu_version)?, parser.value()?.parse()?);
                let command_line = parser.raw_args()?.map(|argument| argument.string()).collect::<Result<_, _>>()?;
                return Ok(Invocation::Kvm { version, lab, command_line });
            }
            Long("report") => options.report_file = Some(parser.value()?.into()),
            Short('h') | Long("help") => return Ok(Invocation::Help),
            Value(program) => return Ok(Invocation::Run { options, program, arguments: parser.raw_args()?.collect() }),
            _ => return Err(argument.unexpected()),
        }
    }
    Err("no COMMAND given".into())
}

fn qemu_version(text: &str) -> Result<[u32; 3], &'static str> {
    let numbers: Option<Vec<u32>> = text.split('.').map(|number| number.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or("expected a version such as 10.1.2")
}

fn milliseconds(parser: &mut lexopt::Parser) -> Result<Duration, lexopt::Error> {
    Ok(Duration::from_millis(parser.value()?.parse::<u32>()?.into()))
}

fn main() -> ExitCode {
    let (options, program, arguments) = match parse() {
        Ok(Invocation::Run { options, program, arguments }) => (options, program, arguments),
        Ok(Invocation::Kvm { version, lab, command_line }) => {
            let ended = talos_lab::stand_in_for_kvm(version, lab, command_line);
            return ended.inspect_err(|why| eprintln!("kvm: {why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Ok(Invocation::Help) => {
            return std::io::stdout().write_all(USAGE.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Err(error) => return fail(BAD_USAGE, format!("{error}; see talos-lab --help")),
    };
    let lab = match Lab::start(*options) {
        Ok(lab) => lab,
        Err(error) => {
            return fail(NO_LAB, error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")));
        }
    };
    let status = run(Command::new(&program).args(arguments).envs(lab.env()));

    let violations = lab.stop().violations;
    for violation in &violations {
        eprintln!("talos-lab: violation: {violation}");
    }
    match status {
        _ if !violations.is_empty() => VIOLATION.into(),
        Ok(status) => (status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8).into(),
        Err(error) => fail(NO_COMMAND, format!("running {}: {error}", program.display())),
    }
}

fn fail(status: u8, message: String) -> ExitCode {
    eprintln!("talos-lab: {message}");
    status.into()
}

/// Runs the command to its end. Signals are passed on instead of obeyed, so the lab outlasts the command's cleanup.
#[tokio::main(flavor = "current_thread")]
async fn run(command: &mut Command) -> std::io::Result<ExitStatus> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A terminal sends Ctrl-C to the command itself, and Terraform takes a second one as an order to abandon its work.
    let at_terminal = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
    let mut child = command.spawn()?;
    loop {
        let name = tokio::select! {
            status = child.wait() => return status,
            _ = interrupt.recv(), if !at_terminal => "INT",
            _ = terminate.recv() => "TERM",
            _ = hangup.recv() => "HUP",
        };
        if let Some(id) = child.id() {
            Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]).stderr(Stdio::null()).status().await?;
        }
    }
}
