//! Upgrades and reboots. From 1.13 neither looks at etcd or drains; before, both do so only half-heartedly.

use tonic::{Response, Status};

use super::proto::machine::containerd::Driver;
use super::proto::machine::image_service_client::ImageServiceClient;
use super::proto::machine::lifecycle_service_client::LifecycleServiceClient;
use super::proto::machine::upgrade_reply::progress::News;
use super::proto::machine::{self, Empty, Namespace};
use super::{LONG_TIMEOUT, Node, TalosError, WRITE_TIMEOUT};
use crate::talos::config::Component;
use crate::talos::version::{Contract, TalosVersion};

impl TalosVersion {
    /// Whether it has the image and lifecycle services, which install another Talos without a reboot.
    pub fn installs_quietly(&self) -> bool {
        self.contract() >= Contract::new(1, 13)
    }
}

fn system_images() -> Option<machine::Containerd> {
    Some(machine::Containerd { driver: Driver::Cri.into(), namespace: Namespace::NsSystem.into() })
}

impl Node {
    /// Has a node that runs `running` fetch an installer.
    pub async fn pull_installer(&self, running: &TalosVersion, image: &str) -> Result<(), TalosError> {
        if !running.installs_quietly() {
            return self.pull(Namespace::NsSystem, image).await;
        }
        let request = machine::PullRequest { containerd: system_images(), image: image.into() };
        let pull = async {
            let mut progress = ImageServiceClient::new(self.channel.clone()).pull(request).await?.into_inner();
            while progress.message().await?.is_some() {}
            Ok(Response::new(()))
        };
        self.call("Pull", LONG_TIMEOUT, pull).await
    }

    /// Has it fetch the image of a part of Kubernetes. The kubelet runs beside Talos's own services, and not in a pod.
    pub async fn pull_component(&self, component: Component, image: &str) -> Result<(), TalosError> {
        self.pull(if component == Component::Kubelet { Namespace::NsSystem } else { Namespace::NsCri }, image).await
    }

    async fn pull(&self, namespace: Namespace, image: &str) -> Result<(), TalosError> {
        let request = machine::LegacyPullRequest { namespace: namespace.into(), reference: image.into() };
        self.call("ImagePull", LONG_TIMEOUT, self.machine().image_pull(request)).await.map(drop)
    }

    /// Installs a pulled installer and sets off a reboot. Success says nothing about what the node comes back with.
    ///
    /// The legacy call has an etcd check of its own, which refuses every cluster of two; `unchecked` skips it.
    pub async fn upgrade(&self, running: &TalosVersion, image: &str, unchecked: bool) -> Result<(), TalosError> {
        if !running.installs_quietly() {
            let request = machine::LegacyUpgradeRequest { image: image.into(), force: unchecked };
            return self.call("Upgrade", LONG_TIMEOUT, self.machine().upgrade(request)).await.map(drop);
        }
        self.install(image).await?;
        self.reboot().await
    }

    /// Installs a pulled installer for the next boot, on a Talos that [can](TalosVersion::installs_quietly).
    pub async fn install(&self, image: &str) -> Result<(), TalosError> {
        let source = Some(machine::upgrade_request::Source { image: image.into() });
        let request = machine::UpgradeRequest { containerd: system_images(), source };
        let install = async {
            let mut progress = LifecycleServiceClient::new(self.channel.clone()).upgrade(request).await?.into_inner();
            let mut last = String::new();
            // A failed install is a successful call with another exit code.
            while let Some(reply) = progress.message().await? {
                match reply.progress.and_then(|progress| progress.news) {
                    Some(News::ExitCode(0)) => return Ok(Response::new(())),
                    Some(News::ExitCode(code)) => {
                        return Err(Status::aborted(format!("the installer exited with {code}: {last}")));
                    }
                    Some(News::Message(line)) => last = line,
                    None => {}
                }
            }
            Err(Status::aborted("the installer gave no exit code"))
        };
        self.call("Upgrade", LONG_TIMEOUT, install).await
    }

    /// Sets off a reboot, with no drain and no new QEMU process.
    pub async fn reboot(&self) -> Result<(), TalosError> {
        self.call("Reboot", WRITE_TIMEOUT, self.machine().reboot(Empty {})).await.map(drop)
    }
}
