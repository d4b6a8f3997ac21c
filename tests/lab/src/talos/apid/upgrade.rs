//! Both ways to upgrade, and what goes with them: pulling images and rolling back.

use std::time::Instant;

use futures::stream::{self, StreamExt};
use prost::Message;
use tonic::Status;

use super::wire::progress::Response as Progress;
use super::wire::pulled::Response as Pulled;
use super::{Answer, Call, Reply, gone, wire};
use crate::digest;
use crate::factory::Image;
use crate::talos::sequence::Ending;
use crate::talos::{Os, Stage, System, Version};
use crate::world::World;

const POWER_CYCLE: i32 = 1;
/// The images other than installers that every registry is taken to have.
const PUBLIC: [&str; 7] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "coredns", "flannel"];

fn not_found(reference: &str) -> String {
    format!("failed to resolve reference {reference:?}: {reference}: not found")
}

fn repository(reference: &str) -> &str {
    let tagged = reference.split('@').next().unwrap_or_default();
    tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(tagged, |(repository, _)| repository)
}

/// Fetches an image, and returns the Talos in it if it is an installer.
async fn fetch(call: &Call, reference: &str) -> Result<Option<Image>, String> {
    tokio::time::sleep(call.sim.read(World::beat)).await;
    let installer = call.sim.read(|world| world.factory.installer(reference));
    let is_public = repository(reference).rsplit('/').next().is_some_and(|name| PUBLIC.contains(&name));
    if installer.is_some() || is_public { Ok(installer) } else { Err(not_found(reference)) }
}

pub async fn legacy(call: &Call) -> Answer {
    let request: wire::UpgradeRequest = call.request()?;
    call.read(|_, os| os.disk.ok_or_else(|| Status::failed_precondition("Talos is not installed")))?;
    let image = fetch(call, &request.image).await.and_then(|image| image.ok_or("it is no installer".into()));
    let image =
        image.map_err(|why| Status::unknown(format!("error validating installer image {:?}: {why}", request.image)))?;
    call.sim.change(|world| {
        let os = world.os(call.vm).ok_or_else(gone)?;
        let version = os.version();
        let preserve_skips = version >= Version { minor: 13, patch: 4 } || (version.minor == 12 && version.patch >= 9);
        if os.is_control_plane() && !request.force && !(request.preserve && preserve_skips) {
            check_etcd(world, os).map_err(Status::unknown)?;
        }
        let kexec = request.reboot_mode != POWER_CYCLE;
        let ending = if request.stage {
            world.system_mut(call.vm).ok_or_else(gone)?.staged = Some(image);
            Ending::Reboot { kexec }
        } else {
            Ending::Upgrade { image: Box::new(image), kexec }
        };
        let actor_id = world.begin_sequence(call.vm, ending);
        Ok(Reply::item(wire::UpgradeAccepted { ack: "Upgrade request received".into(), actor_id }))
    })
}

/// A member that is still draining for its own upgrade is healthy, so two upgrades can both pass.
fn check_etcd(world: &World, os: &Os) -> Result<(), String> {
    let ours = world.etcds.iter().find(|etcd| etcd.has_quorum() && os.config.as_ref().is_some_and(|c| etcd.is_for(c)));
    let etcd = ours.ok_or("failed to acquire upgrade mutex: context deadline exceeded")?;
    let why = match etcd.members.iter().find(|member| !member.is_up() || member.is_learner()) {
        _ if etcd.members.len() == 2 => {
            "etcd member count(2) is insufficient to maintain quorum if upgrade commences".into()
        }
        Some(member) => {
            format!("etcd member {:016x} is not healthy; all members must be healthy to perform an upgrade", member.id)
        }
        None => return Ok(()),
    };
    Err(format!("error validating etcd for upgrade: {why}"))
}

pub fn rollback(call: &Call) -> Answer {
    call.sim.change(|world| {
        let system = world.system_mut(call.vm).ok_or_else(|| Status::failed_precondition("system disk not found"))?;
        System::revert(system).ok_or_else(|| Status::unknown("cannot rollback, no previous installation was found"))?;
        // A rollback takes over from any other sequence.
        world.os_mut(call.vm).ok_or_else(gone)?.stage = Stage::Booting;
        world.begin_sequence(call.vm, Ending::Reboot { kexec: true });
        Ok(Reply::item(()))
    })
}

pub async fn legacy_pull(call: &Call) -> Answer {
    let request: wire::ImagePullRequest = call.request()?;
    store(Some(wire::Containerd { driver: 1, namespace: request.namespace }))?;
    let pulled = fetch(call, &request.reference).await;
    pulled.map(|_| Reply::item(())).map_err(|why| Status::not_found(format!("error pulling image: {why}")))
}

/// Each containerd and namespace has images of its own.
fn store(containerd: Option<wire::Containerd>) -> Result<(i32, i32), Status> {
    let wire::Containerd { driver, namespace } = containerd.unwrap_or_default();
    match namespace {
        1 | 2 => Ok((driver, namespace)),
        _ => Err(Status::invalid_argument("invalid containerd namespace")),
    }
}

fn since_1_13(call: &Call) -> Result<(), Status> {
    let service = call.path.split('/').nth(1).unwrap_or_default();
    call.read(|_, os| match os.version().minor {
        13.. => Ok(()),
        _ => Err(Status::unimplemented(format!("unknown service {service}"))),
    })
}

pub async fn pull(call: &Call) -> Answer {
    since_1_13(call)?;
    let wire::PullRequest { containerd, image_ref } = call.request()?;
    let store = store(containerd)?;
    let image =
        fetch(call, &image_ref).await.map_err(|why| Status::not_found(format!("error pulling image: {why}")))?;
    let digest = format!("sha256:{}", digest::sha256(&image_ref));
    let pinned = format!("{}@{digest}", repository(&image_ref));
    call.sim.note(|world| {
        let names = [image_ref, pinned.clone()].map(|name| ((store, name), image.clone()));
        world.os_mut(call.vm).map(|os| os.pulled.extend(names)).ok_or_else(gone)
    })?;
    let replies = [Pulled::PullProgress(wire::PullProgress { layer_id: digest }), Pulled::Name(pinned)];
    Ok(Reply::messages(replies.map(|response| wire::Pulled { response: Some(response) })))
}

/// Runs the installer and nothing else: no look at etcd, no drain and no reboot. It dies with the stream.
pub fn lifecycle(call: &Call) -> Answer {
    since_1_13(call)?;
    let request: wire::LifecycleRequest = call.request()?;
    let name = request.source.unwrap_or_default().image_name;
    let (image, boot_id, done) = call.sim.note(|world| {
        let (now, beat) = (Instant::now(), world.beat());
        let os = world.os_mut(call.vm).ok_or_else(gone)?;
        if os.installing_until.is_some_and(|until| now < until) {
            return Err(Status::failed_precondition("another installation/upgrade is already in progress"));
        }
        os.disk.ok_or_else(|| Status::failed_precondition("machine is not installed"))?;
        if name.is_empty() {
            return Err(Status::invalid_argument("installer image name is required"));
        }
        let image = os.pulled.get(&(store(request.containerd)?, name.clone())).cloned().ok_or_else(|| {
            Status::internal(format!("upgrade failed: installer image {name:?} not found in containerd store"))
        })?;
        Ok((image, os.boot_id.clone(), *os.installing_until.insert(now + 2 * beat)))
    })?;

    let (sim, vm) = (call.sim.clone(), call.vm);
    let outcome = stream::once(async move {
        tokio::time::sleep_until(done.into()).await;
        let outcome = sim.change(|world| {
            world.os(vm).filter(|os| os.boot_id == boot_id).ok_or("the node has rebooted")?;
            let image = world.as_installed(vm, image.ok_or("/bin/installer: no such file or directory")?, false);
            world.run_upgrade(vm, image)
        });
        stream::iter(match outcome {
            Ok(()) => [Progress::Message("installation complete".into()), Progress::ExitCode(0)],
            Err(why) => [Progress::Message(format!("Error: {why}")), Progress::ExitCode(1)],
        })
    });
    let progress = stream::iter([Progress::Message("running pre-flight checks".into())]).chain(outcome.flatten());
    let replies =
        progress.map(|response| wire::LifecycleReply { progress: Some(wire::Progress { response: Some(response) }) });
    Ok(Reply::Messages(replies.map(|reply| reply.encode_to_vec()).boxed()))
}
