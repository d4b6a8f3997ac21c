//! Starting and stopping a lab, and what a client needs in order to reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::audit::Ledger;
use crate::factory::Factory;
use crate::net::Addresses;
use crate::net::pki::{self, Authority};
use crate::proxmox::{Datacenter, TOKEN_ID};
use crate::world::{Sim, World};
use crate::{Options, Report, digest, kubernetes};

/// Why a lab did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The number of hosts is out of range.
    #[error("a lab has 1 to {max} hosts, not {0}", max = Addresses::MAX_HOSTS)]
    Hosts(usize),
    /// Real Kubernetes needs a program that is not installed.
    #[error("real Kubernetes needs {0} on PATH")]
    MissingProgram(&'static str),
    /// The lab listens only on loopback.
    #[error("{0} is not a loopback address")]
    NotLoopback(SocketAddr),
    /// It would listen beyond loopback on a network that leads somewhere.
    #[error("an isolated lab needs a network namespace without routes")]
    NotIsolated,
    /// A socket could not be opened.
    #[error("listening on {0}: {1}")]
    Listen(SocketAddr, io::ErrorKind),
    /// The Proxmox certificate could not be made.
    #[error("making the Proxmox certificate")]
    Certificate(#[source] pki::Error),
    /// The operating system refused something else.
    #[error("{0}")]
    Io(&'static str, #[source] io::Error),
}

/// A running lab. It has its own threads, so every method is synchronous; dropping it stops everything.
///
/// Methods that take the name of a node accept its VM's name or its hostname. Those that change the lab by hand panic
/// when asked for something impossible, since that is a mistake in the test.
pub struct Lab {
    pub(crate) sim: Arc<Sim>,
    runtime: Option<Runtime>,
    ca_pem: String,
    fingerprint: String,
    directory: TempDir,
}

impl Lab {
    /// Starts the hosts and the image factory. They accept connections by the time this returns.
    pub fn start(options: Options) -> Result<Self, StartError> {
        let io = |doing| move |error| StartError::Io(doing, error);
        if !(1..=Addresses::MAX_HOSTS).contains(&options.hosts) {
            return Err(StartError::Hosts(options.hosts));
        }
        if let Some(address) = options.kvm.filter(|address| !address.ip().is_loopback()) {
            return Err(StartError::NotLoopback(address));
        }
        // The table's first line is its head.
        if options.is_isolated
            && std::fs::read_to_string("/proc/self/net/route").map_err(io("reading routes"))?.lines().count() > 1
        {
            return Err(StartError::NotIsolated);
        }
        if options.real_kubernetes {
            kubernetes::check_programs().map_err(StartError::MissingProgram)?;
        }
        if let Some(path) = &options.report_file {
            Report::default().write(path).map_err(io("writing the report"))?;
        }
        let addresses = options.subnet.map_or_else(Addresses::claim, Addresses::wait_for);
        let addresses = addresses.map_err(io("claiming a subnet of 127.0.0.0/8"))?;
        let pve = Datacenter::new(&options, &addresses);

        let names = pve.hosts.iter().flat_map(|host| [host.name.clone(), host.address.ip().to_string()]).collect();
        let authority = Authority::generate("Proxmox Virtual Environment", &rcgen::PKCS_ECDSA_P256_SHA256);
        let authority = authority.map_err(StartError::Certificate)?;
        let leaf = authority.issue_server("pve.lab.invalid", names).map_err(StartError::Certificate)?;
        let tls = leaf.server(&[], "http/1.1").map_err(StartError::Certificate)?;
        let directory = tempfile::tempdir().map_err(io("making a temporary directory"))?;

        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            runtime.worker_threads(2).thread_name("talos-lab").enable_all().build().map_err(io("starting threads"))?;
        let world = World {
            factory: Factory::new(addresses.factory()),
            options,
            addresses,
            pve,
            guests: BTreeMap::new(),
            etcds: Vec::new(),
            quirks: BTreeSet::new(),
            reports: BTreeMap::new(),
            ledger: Ledger::default(),
        };
        let sim = Sim::new(world, tls, runtime.handle().clone());
        sim.change(|_| ());
        runtime.spawn(sim.clone().run_clock());

        let fingerprint = digest::sha256(leaf.certificate.der());
        let lab = Self { sim, runtime: Some(runtime), ca_pem: authority.pem(), fingerprint, directory };
        std::fs::write(lab.ca_file(), &lab.ca_pem).map_err(io("writing the CA file"))?;
        lab.sim.blocked_socket().map_or(Ok(lab), |(address, kind)| Err(StartError::Listen(address, kind)))
    }

    /// Stops the lab and returns its final report, which is also what the report file then holds.
    pub fn stop(mut self) -> Report {
        self.halt();
        self.report()
    }

    fn halt(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        // On a thread of its own, because a runtime may not be dropped from within another.
        let _ = std::thread::spawn(move || drop(runtime)).join();
        if let Some(path) = &self.sim.options.report_file
            && let Err(error) = self.report().write(path)
        {
            eprintln!("talos-lab: writing {}: {error}", path.display());
        }
    }

    /// The environment that points the provider at this lab, less Proxmox where that is a real one.
    pub fn env(&self) -> Vec<(String, String)> {
        let proxmox = [
            ("PROXMOX_VE_ENDPOINT", self.endpoints().join(",")),
            ("PROXMOX_VE_API_TOKEN", self.api_token()),
            ("PROXMOX_VE_CA_FILE", self.ca_file().display().to_string()),
        ];
        let rest = [
            ("TALOS_IMAGE_FACTORY_URL", self.factory_url()),
            ("TF_VAR_subnet", self.subnet().to_string()),
            ("CHECKPOINT_DISABLE", "1".into()),
        ];
        let proxmox = proxmox.into_iter().filter(|_| self.sim.options.kvm.is_none());
        proxmox.chain(rest).map(|(name, value)| (name.into(), value)).collect()
    }

    /// The lab's own `/20`. Its first four `/24`s are free for static addresses, except for the gateway at `.1`.
    pub fn subnet(&self) -> Ipv4Net {
        self.sim.read(|world| world.addresses.subnet)
    }

    /// The `n`th address of the subnet, as `cidrhost` counts.
    pub fn address(&self, n: u32) -> Ipv4Addr {
        self.sim.read(|world| world.addresses.nth(n))
    }

    /// `https://IP:PORT` of each host, `pve1` first.
    pub fn endpoints(&self) -> Vec<String> {
        self.sim.read(|world| world.pve.hosts.iter().map(|host| format!("https://{}", host.address)).collect())
    }

    /// The image factory's URL.
    pub fn factory_url(&self) -> String {
        self.sim.read(|world| format!("http://{}", world.addresses.factory()))
    }

    /// The API token, as `USER@REALM!ID=SECRET`.
    pub fn api_token(&self) -> String {
        self.sim.read(|world| format!("{TOKEN_ID}={}", world.pve.access.token_secret))
    }

    /// The password of `terraform@pve` or `root@pam`.
    #[track_caller]
    pub fn password(&self, user: &str) -> String {
        let Some(password) = self.sim.read(|world| world.pve.access.password(user)) else { panic!("no user {user}") };
        password
    }

    /// The CA of the hosts' certificate.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// A file that holds [`Lab::ca_pem`].
    pub fn ca_file(&self) -> PathBuf {
        self.directory.path().join("pve-root-ca.pem")
    }

    /// The SHA-256 of the one certificate that all hosts present, as Proxmox shows it: `AB:CD:...`.
    pub fn fingerprint(&self) -> String {
        let hex = self.fingerprint.to_uppercase();
        Vec::from_iter((0..hex.len()).step_by(2).map(|at| &hex[at..at + 2])).join(":")
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.halt();
    }
}
