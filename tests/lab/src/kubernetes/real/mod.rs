//! A real `etcd` and `kube-apiserver` behind a simulated cluster's addresses.

mod budgets;
mod sync;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rcgen::KeyPair;

use self::sync::Server;
use crate::Component;
use crate::net::pki;
use crate::net::pki::Error;
use crate::talos::Config;
use crate::world::Sim;

const PROGRAMS: [&str; 2] = ["etcd", "kube-apiserver"];
const SERVER_PORT: u16 = 16_443;
const ROUND: Duration = Duration::from_millis(100);

/// Runs the program beside a watcher that kills their process group when its standard input closes. The kernel closes
/// that pipe however the lab ends, `kill -9` included.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@""#;

/// Names the first program that is not on `PATH`.
pub fn check_programs() -> Result<(), &'static str> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&str| !std::env::split_paths(&path).any(|directory| directory.join(name).is_file());
    PROGRAMS.into_iter().find(is_missing).map_or(Ok(()), Err)
}

struct Program(Child);

impl Program {
    fn start(name: &str, arguments: &[String], directory: &Path) -> Result<Self, Error> {
        let mut command = Command::new("sh");
        command.args(["-c", TETHER, "sh", name]).args(arguments).current_dir(directory).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(directory.join(format!("{name}.log")))?);
        Ok(Self(command.spawn()?))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Waiting closes the standard input first.
        let _ = self.0.wait();
    }
}

/// Runs Kubernetes for one etcd until that has lost all its data. A failure is printed, since clients would see
/// nothing but a port that never opens.
pub async fn supervise(sim: Arc<Sim>, etcd: usize) {
    if let Err(error) = run(&sim, etcd).await {
        eprintln!("talos-lab: real Kubernetes failed: {error}");
    }
    sim.change(|world| world.etcds[etcd].kubernetes.real_server = None);
}

async fn run(sim: &Arc<Sim>, etcd: usize) -> Result<(), Error> {
    let (mut config, ip) = sim.read(|world| (world.etcds[etcd].founder.clone(), world.addresses.real_kubernetes(etcd)));
    let directory = tempfile::tempdir()?;
    let write = |name: &str, text: &str| {
        let draft = directory.path().join("draft");
        fs::write(&draft, text).and_then(|()| fs::rename(draft, directory.path().join(name)))
    };
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem();
    write("server.key", &key)?;

    write(
        "service-account.key",
        config.cluster.service_account_key.as_ref().ok_or("the config has no service account key")?,
    )?;

    let mut server = Server::new(&config.cluster, (ip, SERVER_PORT).into())?;
    let mut certified = BTreeSet::new();
    let mut programs = Vec::new();
    let (mut ready, mut rounds) = (false, 0_u64);
    while sim.read(|world| world.etcds[etcd].has_data()) {
        // One server stands for all control planes, so it needs all their names. It reloads the file by itself.
        // Its CAs and its issuer are those of the first of them.
        let (mut names, before) = (BTreeSet::from([ip.to_string()]), config.clone());
        sim.read(|world| {
            let first = world.nodes().filter(|(_, os)| os.membership().is_some_and(|own| own.etcd == etcd));
            let mut first = first.filter_map(|(_, os)| os.processes.get(&Component::ApiServer));
            config = first.next().map_or(before.clone(), |process| process.config.clone());
            for (vm, os) in
                world.nodes().filter(|(_, os)| os.config.as_ref().is_some_and(|c| world.etcds[etcd].is_for(c)))
            {
                names.extend(world.api_server_names(vm).into_iter().chain(os.vips().iter().map(ToString::to_string)));
            }
        });
        if config.cluster.cas != before.cluster.cas {
            server.trust(&config.cluster)?;
        }
        if !names.is_subset(&certified) || config.cluster.cas != before.cluster.cas {
            certified.extend(names);
            let authority = config.cluster.authority.as_ref().ok_or("the config has no Kubernetes CA key")?;
            let cas = config.cluster.cas.iter().map(|ca| pki::encode("CERTIFICATE", ca));
            write("ca.crt", &String::from_iter(cas))?;
            let leaf = authority.certify_server(
                KeyPair::from_pem(&key)?,
                "kube-apiserver",
                certified.iter().cloned().collect(),
            )?;
            write("server.crt", &leaf.certificate.pem())?;
        }
        if programs.is_empty() {
            for (name, arguments) in PROGRAMS.into_iter().zip(arguments(&config, ip)) {
                programs.push(Program::start(name, &arguments, directory.path())?);
            }
        }
        let [_, flags] = arguments(&config, ip);
        if flags != arguments(&before, ip)[1] {
            programs.pop();
            programs.push(Program::start(PROGRAMS[1], &flags, directory.path())?);
        }
        for (name, program) in PROGRAMS.into_iter().zip(&mut programs) {
            if let Some(status) = program.0.try_wait()? {
                let log = fs::read_to_string(directory.path().join(format!("{name}.log")))?;
                return Err(format!("{name} ended with {status}: {}", log.lines().last().unwrap_or_default()).into());
            }
        }
        if ready {
            // A round that cannot read is made up for by the next.
            let _ = server.round(sim, etcd).await;
            rounds += 1;
            if rounds % 3 == 0 {
                server.read_add_ons(sim, etcd).await;
            }
        } else if server.is_ready().await {
            server.restore_nodes(sim, etcd).await?;
            ready = true;
            sim.change(|world| world.etcds[etcd].kubernetes.real_server = Some(server.address));
        }
        tokio::time::sleep(ROUND).await;
    }
    Ok(())
}

fn arguments(config: &Config, ip: Ipv4Addr) -> [Vec<String>; 2] {
    let (clients, peers) = (format!("http://{ip}:12379"), format!("http://{ip}:12380"));
    let services = config.cluster.service_subnets.first().map_or("10.96.0.0/12", String::as_str);
    let etcd = format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} \
         --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
    );
    let api_server = format!(
        "--etcd-servers={clients} --bind-address={ip} --advertise-address={ip} --secure-port={SERVER_PORT} \
         --endpoint-reconciler-type=none --cert-dir=. --tls-cert-file=server.crt --tls-private-key-file=server.key \
         --client-ca-file=ca.crt --anonymous-auth=false --authorization-mode=Node,RBAC --allow-privileged \
         --disable-admission-plugins=ServiceAccount \
         --service-account-key-file=service-account.key --service-account-signing-key-file=service-account.key \
         --service-account-issuer={} --api-audiences={} --service-cluster-ip-range={services}",
        config.cluster.issuer, config.cluster.audiences
    );
    [etcd, api_server].map(|line| line.split_whitespace().map(String::from).collect())
}
