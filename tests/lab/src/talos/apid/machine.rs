//! MachineService, apart from configs, etcd and events.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::Status;

use super::{Answer, Call, Reply, wire};
use crate::Component;
use crate::factory::Platform;
use crate::net::pki;
use crate::talos::etcd::Service;
use crate::talos::sequence::{Ending, Wipe};
use crate::talos::{Config, Os};
use crate::world::{World, unix_time};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const ETCD_DATA: &str = "/var/lib/etcd";

pub fn only_control_plane<'a>(os: &'a Os, what: &str) -> Result<&'a Config, Status> {
    let config = os.config.as_deref().filter(|config| config.control_plane);
    config.ok_or_else(|| Status::unimplemented(format!("{what} is only available on control plane nodes")))
}

pub fn version(call: &Call) -> Answer {
    call.read(|_, os| {
        let version = wire::VersionInfo {
            tag: os.version().to_string(),
            sha: "00000000".into(),
            go_version: "go1.25.0".into(),
            os: "linux".into(),
            arch: "amd64".into(),
        };
        let mode = if os.image.platform == Platform::Metal { "metal" } else { "cloud" };
        Ok(Reply::item(wire::Version {
            version: Some(version),
            platform: Some(wire::PlatformInfo { name: os.image.platform.name().into(), mode: mode.into() }),
            features: os.config.as_ref().map(|_| wire::Features { rbac: true }),
        }))
    })
}

pub fn service_list(call: &Call) -> Answer {
    let started = call.read(|_, os| Ok(os.processes.get(&Component::Kubelet).map(|kubelet| kubelet.started)))?;
    let started = started.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let started = started.map(|at| wire::Span { seconds: at.as_secs() as i64, nanos: at.subsec_nanos() as i32 });
    let services = call.read(|world, _| Ok(world.services(call.vm)))?.into_iter().map(|service| {
        let message = match (service.state, service.healthy) {
            (_, Some(true)) => "Health check successful",
            (_, Some(false)) => "Health check failed: context deadline exceeded",
            ("Preparing", _) => "Running pre state",
            (state, _) => state,
        };
        let ts = Some(wire::Span { seconds: unix_time(), nanos: 0 });
        let event = wire::ServiceEvent { msg: message.into(), state: service.state.into(), ts };
        wire::Service {
            id: service.id.into(),
            state: service.state.into(),
            events: Some(wire::ServiceEvents { events: vec![event] }),
            health: Some(wire::Health {
                unknown: service.healthy.is_none(),
                healthy: service.healthy == Some(true),
                last_message: if service.healthy == Some(false) { "context deadline exceeded" } else { "" }.into(),
                last_change: started.filter(|_| service.id == "kubelet"),
            }),
        }
    });
    Ok(Reply::item(wire::Services { services: services.collect() }))
}

/// The kernel keeps about a twentieth for itself.
pub fn memory_kib(world: &World, vm: u32) -> u64 {
    let kib = world.pve.vms.get(&vm).map_or(0, |vm| vm.memory_mib() * 1024);
    kib - kib / 20
}

pub fn memory(call: &Call) -> Answer {
    let memtotal = call.read(|world, _| Ok(memory_kib(world, call.vm)))?;
    Ok(Reply::item(wire::Memory { meminfo: Some(wire::MemInfo { memtotal }) }))
}

pub fn disks(call: &Call) -> Answer {
    call.read(|world, os| {
        let disks = world.disks(call.vm).into_iter().map(|disk| wire::Disk {
            size: disk.size,
            model: disk.model.into(),
            device_name: disk.path(),
            r#type: if disk.cdrom { 5 } else { 2 },
            system_disk: os.disk.is_some() && disk.volume == os.disk,
            readonly: false,
            serial: disk.serial,
        });
        Ok(Reply::item(wire::Disks { disks: disks.collect() }))
    })
}

/// Made from the config alone, so it works before the bootstrap and proves nothing.
pub fn kubeconfig(call: &Call) -> Answer {
    call.read(|_, os| {
        let archive =
            admin_kubeconfig(only_control_plane(os, "kubeconfig")?).and_then(|text| unfinished_tarball(&text));
        Ok(Reply::data(&archive.map_err(|error| Status::unknown(error.to_string()))?))
    })
}

fn admin_kubeconfig(config: &Config) -> Result<String, pki::Error> {
    let authority = config.cluster.authority.as_ref().ok_or("no Kubernetes CA")?;
    let admin = authority.issue_client("admin", "system:masters")?;
    let [ca, certificate, key] =
        [authority.pem(), admin.certificate.pem(), admin.sec1_pem()?].map(|pem| BASE64_STANDARD.encode(pem));
    let (name, endpoint) = (&config.cluster.name, &config.cluster.endpoint);
    Ok(format!(
        "\
apiVersion: v1
kind: Config
clusters:
- name: {name}
  cluster:
    server: {endpoint}
    certificate-authority-data: {ca}
users:
- name: admin@{name}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
contexts:
- context:
    cluster: {name}
    namespace: default
    user: admin@{name}
  name: admin@{name}
current-context: admin@{name}
"
    ))
}

/// Talos never closes its tar writer: there is no padding after the file, and no end marker.
fn unfinished_tarball(kubeconfig: &str) -> Result<Vec<u8>, pki::Error> {
    let mut header = [0; 512];
    let (size, time) = (format!("{:011o}", kubeconfig.len()), format!("{:011o}", unix_time()));
    let fields =
        [(0, "kubeconfig"), (100, "0000600"), (124, &size), (136, &time), (148, "        0"), (257, "ustar\x0000")];
    for (offset, text) in fields {
        header[offset..offset + text.len()].copy_from_slice(text.as_bytes());
    }
    let checksum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
    header[148..155].copy_from_slice(format!("{checksum:06o}\0").as_bytes());

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&header)?;
    gzip.write_all(kubeconfig.as_bytes())?;
    Ok(gzip.finish()?)
}

pub fn read(call: &Call) -> Answer {
    let path = call.request::<wire::PathRequest>()?.path;
    call.read(|_, os| match path.as_str() {
        BOOT_ID => Ok(Reply::data(format!("{}\n", os.boot_id).as_bytes())),
        "/proc/cmdline" => Ok(Reply::data(format!("{}\n", os.image.command_line()).as_bytes())),
        "/" | "/proc" | "/var" | "/var/lib" => Err(Status::unknown("path must be a regular file")),
        _ => Err(Status::not_found(format!("stat {path}: no such file or directory"))),
    })
}

/// Lists etcd's data directory, the root itself first. The directory is missing until EPHEMERAL is mounted, which is
/// after apid starts, so early in a boot a node with data looks like one without. Leaving etcd deletes it too.
pub fn list(call: &Call) -> Answer {
    let root = format!("/{}", call.request::<wire::PathRequest>()?.path.trim_matches('/'));
    call.read(|world, os| {
        let has_data = world.system(call.vm).is_some_and(|system| system.etcd.is_some());
        let is_made = os.services_up && os.is_control_plane() && (has_data || os.etcd != Service::Finished);
        let children: &[&str] = match root.strip_prefix(ETCD_DATA).filter(|_| is_made) {
            Some("") if has_data => &["member"],
            Some("") => &[],
            Some("/member") if has_data => &["snap", "wal"],
            _ => return Err(Status::unknown(format!("lstat {root}: no such file or directory"))),
        };
        let entries = children.iter().map(|&child| (format!("{root}/{child}"), child));
        let entries = [(root.clone(), ".")].into_iter().chain(entries);
        Ok(Reply::messages(entries.map(|(name, relative)| wire::FileInfo {
            name,
            is_dir: true,
            relative_name: relative.into(),
        })))
    })
}

fn begin(call: &Call, ending: Ending) -> Answer {
    Ok(Reply::item(wire::Accepted { actor_id: call.sim.change(|world| world.begin_sequence(call.vm, ending)) }))
}

pub fn reboot(call: &Call) -> Answer {
    const POWER_CYCLE: i32 = 1;
    begin(call, Ending::Reboot { kexec: call.request::<wire::RebootRequest>()?.mode != POWER_CYCLE })
}

pub fn shutdown(call: &Call) -> Answer {
    begin(call, Ending::PowerOff { drains: !call.request::<wire::ShutdownRequest>()?.force })
}

pub fn reset(call: &Call) -> Answer {
    const USER_DISKS: i32 = 2;
    let request: wire::ResetRequest = call.request()?;
    let partitions = &request.system_partitions_to_wipe;
    let wipes = |label| partitions.iter().any(|partition| partition.wipe && partition.label == label);
    let wipe = match partitions.is_empty() && request.mode != USER_DISKS {
        true => Wipe::Disk,
        false => {
            let etcd = wipes(if call.read(|_, os| Ok(os.has_etcd_partition()))? { "ETCD" } else { "EPHEMERAL" });
            Wipe::Partitions { state: wipes("STATE"), ephemeral: wipes("EPHEMERAL"), etcd }
        }
    };
    begin(call, Ending::Reset { graceful: request.graceful, reboot: request.reboot, wipe })
}
