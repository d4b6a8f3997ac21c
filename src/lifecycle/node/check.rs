//! What can be known to fail before a node is made or changed.

use crate::lifecycle::datacenter::{Datacenter, HostFacts, Needs};
use crate::lifecycle::spec::{ClusterSpec, ImageSource, ImageSpec, NodeSpec, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{Content, StorageName};
use crate::talos::config::Role;

impl NodeSpec {
    /// Where its seed goes: beside the image if that storage takes ISOs.
    pub fn seed_storage(&self, facts: &HostFacts) -> Result<StorageName, Finding> {
        match facts.storage(&self.image.storage) {
            Some(storage) if !storage.takes(Content::Iso) => {
                facts.only_storage(Content::Iso, Subject::Setting("image_storage"))
            }
            _ => Ok(self.image.storage.clone()),
        }
    }

    /// Everything that Proxmox and the factory can tell us would fail in making it, or in making it out of a VM that
    /// `has` some hardware already.
    pub async fn check(&self, dc: &Datacenter, has: Option<&VmSpec>) -> Result<Vec<Finding>, Error> {
        let (image, subject) = (&self.image, || Subject::Setting("image_storage"));
        let mut needs = Needs { asks_agent: self.static_address().is_none(), ..Needs::default() };
        let mut findings = Vec::new();
        match self.seed_storage(&*dc.host(&self.vm.host).await?) {
            Ok(storage) => {
                let privileges = ["Datastore.Audit", "Datastore.AllocateTemplate", "Datastore.Allocate"];
                needs.storage(&storage, Content::Iso, subject(), &privileges);
            }
            Err(finding) => findings.push(finding),
        }
        let content = ImageSpec::content(image.install);
        if let ImageSource::File(file) = &image.source {
            needs.storage(
                &file.storage,
                file.content().unwrap_or(content),
                Subject::Setting("image"),
                &["Datastore.Audit"],
            );
        } else {
            needs.storage(&image.storage, content, subject(), &["Datastore.Audit", "Datastore.AllocateTemplate"]);
            needs.downloads = true;
        }
        let (of_proxmox, of_factory) = tokio::join!(self.vm.check(dc, needs, has), image.check(dc));
        findings.extend(of_proxmox?.into_iter().chain(of_factory));
        findings.dedup();
        Ok(findings)
    }

    /// The warning for restarting a control plane that etcd cannot do without.
    pub async fn outage(&self, dc: &Datacenter, cluster: &ClusterSpec) -> Option<Finding> {
        let id = Some(cluster.id()).filter(|_| self.role == Role::ControlPlane)?;
        let count = dc.index.cached(|listing| listing.of(&id).filter(|each| each.marker.is_control_plane()).count());
        let count = count.await.ok().filter(|count| *count < 3)?;
        let detail = format!(
            "With {count} of the 3 control planes that quorum needs to survive it, the Kubernetes API is \
             down while {} is.",
            self.hostname
        );
        Some(Finding::warning(Subject::Whole, "This restart is an outage", detail))
    }
}
