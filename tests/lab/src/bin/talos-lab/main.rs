//! `talos-lab`: runs a command against a fresh lab.

mod isolation;
mod mailbox;

use std::error::Error;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use lexopt::prelude::*;
use talos_lab::{Lab, ORDERS, Options, Pve, Site};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use self::mailbox::Mailbox;

const USAGE: &str = "\
Runs COMMAND against a simulated Proxmox VE cluster, Talos nodes and image factory.

Usage: talos-lab [OPTIONS] -- COMMAND...
       talos-lab --do ORDER...
       talos-lab --as-kvm VERSION ADDRESS QEMU-ARGUMENTS...

Options:
  --site FILE        Hosts, storages, bridges, PCI mappings and privileges, in YAML
  --isolate          Run in a network namespace, where nodes may have any IPv4 address
                     and nothing real can be reached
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
TALOS_IMAGE_FACTORY_URL, TF_VAR_subnet, TALOS_LAB_SOCKET and CHECKPOINT_DISABLE.

With --as-kvm it stands in for QEMU of that VERSION on a real Proxmox host, and
has the lab that was given --kvm ADDRESS run the guest.

The exit status is COMMAND's, or 70 if it broke a promise: lost quorum, made a
second etcd, deleted what was not its own, sent a config over unverified TLS,
or gave two VMs one address.

Inside COMMAND, --do takes one of these orders:
";

const BAD_USAGE: u8 = 64;
const BAD_SITE: u8 = 65;
const NO_LAB: u8 = 69;
const VIOLATION: u8 = 70;
const NO_COMMAND: u8 = 127;

enum Invocation {
    Help,
    Run { options: Box<Options>, site: Option<PathBuf>, program: OsString, arguments: Vec<OsString> },
    Order(Vec<String>),
    Kvm { version: [u32; 3], lab: SocketAddr, command_line: Vec<String> },
}

fn parse() -> Result<Invocation, lexopt::Error> {
    let (mut options, mut site) = (Box::<Options>::default(), None);
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("site") => site = Some(parser.value()?.into()),
            Long("isolate") => options.is_isolated = true,
            Long("do") => {
                return Ok(Invocation::Order(parser.raw_args()?.map(|word| word.string()).collect::<Result<_, _>>()?));
            }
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
            Value(program) => {
                return Ok(Invocation::Run { options, site, program, arguments: parser.raw_args()?.collect() });
            }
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
    let (options, site, program, arguments) = match parse() {
        Ok(Invocation::Run { options, site, program, arguments }) => (options, site, program, arguments),
        Ok(Invocation::Order(words)) => {
            return mailbox::send(&words).map_or_else(|why| fail(1, why), |text| print(&text));
        }
        Ok(Invocation::Kvm { version, lab, command_line }) => {
            let ended = talos_lab::stand_in_for_kvm(version, lab, command_line);
            return ended.inspect_err(|why| eprintln!("kvm: {why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Ok(Invocation::Help) => return print(&format!("{USAGE}{ORDERS}\n")),
        Err(error) => return fail(BAD_USAGE, format!("{error}; see talos-lab --help")),
    };
    let shaped = |site: Site| site.shape(*options).map(|options| (site, options));
    let (site, options) = match site.as_deref().map_or(Ok(Site::default()), Site::read).and_then(shaped) {
        Ok(shaped) => shaped,
        Err(why) => return fail(BAD_SITE, format!("{}: {why}", site.unwrap_or_default().display())),
    };
    if options.is_isolated
        && let Err(error) = isolation::enter()
    {
        return fail(NO_LAB, format!("--isolate needs unshare and ip: {error}"));
    }
    let lab = match Lab::start(options) {
        Ok(lab) => lab,
        Err(error) => {
            return fail(NO_LAB, error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")));
        }
    };
    site.furnish(&lab);
    let status = run(&lab, Command::new(&program).args(arguments).envs(lab.env()));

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

fn print(text: &str) -> ExitCode {
    std::io::stdout().write_all(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn fail(status: u8, message: String) -> ExitCode {
    eprintln!("talos-lab: {message}");
    status.into()
}

/// Runs the command to its end. Signals are passed on instead of obeyed, so the lab outlasts the command's cleanup.
#[tokio::main(flavor = "current_thread")]
async fn run(lab: &Lab, command: &mut Command) -> std::io::Result<ExitStatus> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A terminal sends Ctrl-C to the command itself, and Terraform takes a second one as an order to abandon its work.
    let at_terminal = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
    let mailbox = Mailbox::open()?;
    let mut child = command.envs(mailbox.env()?).spawn()?;
    let mut orders = std::pin::pin!(mailbox.serve(lab));
    loop {
        let name = tokio::select! {
            status = child.wait() => return status,
            never = &mut orders => match never {},
            _ = interrupt.recv(), if !at_terminal => "INT",
            _ = terminate.recv() => "TERM",
            _ = hangup.recv() => "HUP",
        };
        if let Some(id) = child.id() {
            Command::new("sh").args(["-c", &format!("kill -s {name} {id}")]).stderr(Stdio::null()).status().await?;
        }
    }
}
