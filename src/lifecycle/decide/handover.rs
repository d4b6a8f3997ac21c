//! The passes by which a cluster's nodes get to other CAs or another endpoint, and which a node still lacks. No I/O.
//!
//! Each pass is over on every node before the next begins, so any two nodes understand each other throughout.

use crate::lifecycle::spec::{Access, ClusterSpec, Moving};
use crate::talos::config::{Config, Role, Trust};
use crate::talos::secrets::Ca;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    /// It accepts the new CA beside the old.
    Accept(Ca),
    /// It goes by the new endpoint.
    Repoint,
    /// Certificates come from the new CA, and it accepts the old.
    Issue(Ca),
    Drop(Ca),
    /// A control plane gives up the old VIP and the old name.
    Release,
}

impl Pass {
    pub fn moves(self) -> Moving {
        match self {
            Self::Accept(Ca::Talos) | Self::Issue(Ca::Talos) | Self::Drop(Ca::Talos) => Moving::TalosCa,
            Self::Accept(_) | Self::Issue(_) | Self::Drop(_) => Moving::KubernetesCa,
            Self::Repoint | Self::Release => Moving::Endpoint,
        }
    }

    /// A worker's Talos API takes its CAs from a control plane, so those go first. But a kubelet asks for a new certificate
    /// only when it drops the old CA itself, and would be shut out until then.
    pub fn is_for_workers_first(self) -> bool {
        self == Self::Drop(Ca::Kubernetes)
    }

    /// A config after this pass; `None` if it is there already.
    pub fn edit(self, cluster: &ClusterSpec, live: &Config) -> Option<Config> {
        let (secrets, mut config) = (&cluster.secrets, live.clone());
        match self {
            Self::Accept(ca) | Self::Issue(ca) | Self::Drop(ca) => {
                let (has, new) = (live.trust(ca, secrets)?, secrets.authority(ca));
                let older = secrets.earlier(ca).iter().filter(|old| has.accepts(old));
                let trust = match self {
                    Self::Accept(_) if has.accepts(new) => return None,
                    Self::Accept(_) => Trust { accepted: [&has.accepted[..], &[new]].concat(), ..has.clone() },
                    Self::Issue(_) if has.issuing == new => return None,
                    Self::Issue(_) => Trust { issuing: new, accepted: older.collect() },
                    _ => Trust { issuing: new, accepted: Vec::new() },
                };
                (trust != has).then(|| config.set_trust(ca, secrets, &trust))?;
            }
            Self::Repoint => {
                live.endpoint().filter(|endpoint| cluster.has_left(endpoint))?;
                config.set_endpoint(&cluster.settings.endpoint);
            }
            Self::Release => {
                let names = live.api_names().into_iter().filter(|name| !is_obsolete(cluster, name));
                config.set_api_names(&Vec::from_iter(names.map(str::to_owned)));
                config.remove_former_vips(&cluster.former_vips());
                (!live.differences(&config).is_empty()).then_some(())?;
            }
        }
        Some(config)
    }
}

/// Whether a name is in a certificate only for an endpoint that the cluster has left.
fn is_obsolete(cluster: &ClusterSpec, name: &str) -> bool {
    let is_in =
        |patch: &String| patch.split(|c: char| !c.is_alphanumeric() && !".:-".contains(c)).any(|word| word == name);
    let is_wanted = name == cluster.access().host()
        || cluster.settings.cert_sans.iter().any(|own| own == name)
        || cluster.patches.iter().chain(&cluster.control_plane_patches).any(is_in);
    !is_wanted && cluster.former.iter().map(Access::host).any(|host| host == name)
}

/// Why a node cannot take part, in words that follow its name.
pub fn obstacle(cluster: &ClusterSpec, live: &Config) -> Option<String> {
    if let Some(ca) = Ca::BOTH.into_iter().find(|ca| live.trust(*ca, &cluster.secrets).is_none()) {
        return Some(format!("has a {ca} that is none of the cluster's"));
    }
    let (Some(Role::ControlPlane), false) = (live.role(), cluster.former.is_empty()) else { return None };
    let is_moving = live.endpoint().is_some_and(|endpoint| cluster.has_left(&endpoint));
    let has_vip = cluster.settings.vip.is_none_or(|vip| live.vips().contains(&vip));
    let has_name = live.api_names().contains(&cluster.access().host().as_str()) && live.pinned_issuer().is_some();
    (!has_vip || (is_moving && !has_name))
        .then(|| "does not serve the new endpoint yet. Apply the state that holds it first".to_owned())
}
