//! What a node runs and how it is configured.

use prost::Message;
use tonic::{Code, Response};

use super::proto::cosi::resource_reply::Resource;
use super::proto::cosi::{self};
use super::proto::machine::apply_request::Mode;
use super::proto::machine::{self};
use super::{CONFIG_TIMEOUT, Node, READ_TIMEOUT, Stage, TalosError, WRITE_TIMEOUT};
use crate::talos::factory::SchematicId;

/// A condition of readiness that a node does not meet.
#[derive(Clone, Debug, PartialEq)]
pub struct Unmet {
    /// Such as `services` or `nodeReady`.
    pub name: String,
    /// Talos's words.
    pub reason: String,
}

/// When a config takes effect. Talos is never left to decide on a reboot: it would not look at etcd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Applying {
    /// At once.
    Now,
    /// At the next boot.
    AtBoot,
    /// By a reboot without a drain, which 1.14 refuses.
    ByReboot,
}

impl Node {
    /// Its stage and what keeps it from being ready. The second means something only while it boots or runs.
    pub async fn status(&self) -> Result<(Stage, Vec<Unmet>), TalosError> {
        let status = self.resource::<cosi::MachineStatus>("runtime", "MachineStatuses.runtime.talos.dev", "machine");
        let status = status.await?.unwrap_or_default();
        let unmet = status.status.iter().flat_map(|status| &status.unmet);
        Ok((status.stage(), unmet.map(|each| Unmet { name: each.name.clone(), reason: each.reason.clone() }).collect()))
    }

    /// New at every boot. The old system answers for a while after a reboot begins, so nothing else proves one.
    pub async fn boot_id(&self) -> Result<String, TalosError> {
        Some(self.read("/proc/sys/kernel/random/boot_id").await?)
            .filter(|id| !id.is_empty())
            .ok_or_else(|| self.malformed("Read"))
    }

    /// What its kernel was started with.
    pub async fn command_line(&self) -> Result<String, TalosError> {
        self.read("/proc/cmdline").await
    }

    async fn read(&self, path: &str) -> Result<String, TalosError> {
        let read =
            async { super::concatenate(self.machine().read(machine::ReadRequest { path: path.into() }).await?).await };
        Ok(String::from_utf8_lossy(&self.call("Read", READ_TIMEOUT, read).await?).trim().to_owned())
    }

    /// The schematic of its image; `None` if no factory built that.
    pub async fn schematic(&self) -> Result<Option<SchematicId>, TalosError> {
        let extensions = self.list::<cosi::Extension>("runtime", "ExtensionStatuses.runtime.talos.dev").await?;
        let schematic = extensions.into_iter().filter_map(|each| each.metadata).find(|each| each.name == "schematic");
        Ok(schematic.and_then(|schematic| schematic.version.parse().ok()))
    }

    /// The config in effect. It holds secrets.
    pub async fn config(&self) -> Result<String, TalosError> {
        self.config_text("v1alpha1").await?.ok_or_else(|| self.malformed("Get"))
    }

    /// The config that was last saved in this boot, which is the one of the next boot.
    pub async fn saved_config(&self) -> Result<Option<String>, TalosError> {
        self.config_text("persistent").await
    }

    async fn config_text(&self, id: &str) -> Result<Option<String>, TalosError> {
        let config = self.resource::<cosi::MachineConfig>("config", "MachineConfigs.config.talos.dev", id).await?;
        config.map(|config| String::from_utf8(config.text)).transpose().map_err(|_| TalosError::NotText)
    }

    /// Replaces its whole config. `Ok(false)` if it will take this one only at a boot.
    pub async fn apply(&self, config: &str, when: Applying) -> Result<bool, TalosError> {
        let mode = match when {
            Applying::Now => Mode::NoReboot,
            Applying::AtBoot => Mode::Staged,
            Applying::ByReboot => Mode::Reboot,
        };
        match self.send_config(config, mode, false).await {
            Err(TalosError::Refused { code: Code::InvalidArgument, message, .. })
                if message.contains("in immediate mode") =>
            {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    /// Whether it would take this config only at a boot. Nothing is changed.
    pub async fn needs_reboot_for(&self, config: &str) -> Result<bool, TalosError> {
        let reply = self.send_config(config, Mode::Auto, true).await?;
        Ok(reply.messages.first().ok_or_else(|| self.malformed("ApplyConfiguration"))?.mode() == Mode::Reboot)
    }

    pub(super) async fn send_config(
        &self,
        config: &str,
        mode: Mode,
        dry_run: bool,
    ) -> Result<machine::ApplyReply, TalosError> {
        let request = machine::ApplyRequest { data: config.into(), mode: mode.into(), dry_run };
        match self.call("ApplyConfiguration", WRITE_TIMEOUT, self.machine().apply_configuration(request)).await {
            Err(TalosError::Refused { address, call, code, message }) => {
                // Talos can go on with a diff or an excerpt, and those hold secrets. Its reasons start with `*`.
                let mut lines = message.lines().map(str::trim);
                let said = lines.next().into_iter().chain(lines.filter(|line| line.starts_with("* ")));
                Err(TalosError::Refused { address, call, code, message: said.collect::<Vec<_>>().join(" ") })
            }
            result => result,
        }
    }

    pub(super) async fn list<T: Message + Default>(&self, namespace: &str, kind: &str) -> Result<Vec<T>, TalosError> {
        Ok(self.list_by_id(namespace, kind).await?.into_iter().map(|(_, spec)| spec).collect())
    }

    pub(super) async fn list_by_id<T: Message + Default>(
        &self,
        namespace: &str,
        kind: &str,
    ) -> Result<Vec<(String, T)>, TalosError> {
        let request = cosi::ListRequest { namespace: namespace.into(), r#type: kind.into() };
        let listing = async {
            let (mut replies, mut resources) = (self.state().list(request).await?.into_inner(), Vec::new());
            while let Some(reply) = replies.message().await? {
                resources.extend(reply.resource);
            }
            Ok(Response::new(resources))
        };
        let read = |Resource { metadata, spec }| {
            T::decode(&spec.unwrap_or_default().proto[..]).map(|spec| (metadata.unwrap_or_default().id, spec))
        };
        self.call("List", CONFIG_TIMEOUT, listing)
            .await?
            .into_iter()
            .map(|resource| read(resource).map_err(|_| self.malformed("List")))
            .collect()
    }
}
