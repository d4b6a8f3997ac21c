//! The releases, official extensions and overlays that the factory builds.

use serde_json::{Value, json};

use crate::digest::sha256;
use crate::talos::Version;

/// Each minor with the last patch that `/versions` lists. Later patches are served all the same.
const RELEASES: [(u32, u32); 6] = [(9, 6), (10, 9), (11, 6), (12, 11), (13, 9), (14, 1)];

const EXTENSIONS: &str = "amd-ucode amdgpu binfmt-misc bnx2-bnx2x btrfs chelsio-drivers cloudflared crun drbd \
    ecr-credential-provider fuse3 gasket-driver gvisor hello-world-service i915 intel-ice-firmware intel-ucode \
    iscsi-tools kata-containers lldpd mdadm mei nonfree-kmod-nvidia-lts nonfree-kmod-nvidia-production nut-client \
    nvidia-container-toolkit-lts nvidia-container-toolkit-production nvidia-fabricmanager-lts \
    nvidia-open-gpu-kernel-modules-lts nvidia-open-gpu-kernel-modules-production qemu-guest-agent qlogic-firmware \
    realtek-firmware spin stargz-snapshotter tailscale thunderbolt uinput usb-modem-drivers util-linux-tools \
    v4l-uvc-drivers vmtoolsd-guest-agent wasmedge xen-guest-agent zfs";

/// Extensions that only newer releases have, each with the first minor for which the lab offers it.
const LATER: [(&str, u32); 7] = [
    ("nebula", 10),
    ("nfsd", 10),
    ("nvme-cli", 10),
    ("nfsrahead", 11),
    ("multipath-tools", 12),
    ("netbird", 12),
    ("nfs-utils", 12),
];

/// Two of the names that it still takes and no longer lists.
const RENAMED: [(&str, &str); 2] =
    [("i915-ucode", "i915"), ("nvidia-container-toolkit", "nvidia-container-toolkit-lts")];
/// A few boards, each with the repository of its overlay.
const OVERLAYS: [(&str, &str); 4] =
    [("rpi_generic", "raspberrypi"), ("rock64", "rockchip"), ("rockpi4", "rockchip"), ("jetson_nano", "jetson")];

pub fn has(version: Version) -> bool {
    RELEASES.iter().any(|&(minor, _)| minor == version.minor)
}

/// Oldest first. Only the newest minor keeps its pre-releases in the list; the lab builds none of them.
pub fn tags() -> impl Iterator<Item = String> {
    RELEASES.into_iter().enumerate().flat_map(|(index, (minor, last))| {
        let previews = ["alpha.0", "beta.0"].into_iter().filter(move |_| index == RELEASES.len() - 1);
        let previews = previews.map(move |name| format!("v1.{minor}.0-{name}"));
        previews.chain((0..=last).map(move |patch| Version { minor, patch }.to_string()))
    })
}

fn extensions(version: Version) -> impl Iterator<Item = &'static str> {
    let later = LATER.into_iter().filter(move |&(_, since)| since <= version.minor).map(|(name, _)| name);
    EXTENSIONS.split_whitespace().chain(later)
}

pub fn offers(version: Version, name: &str) -> bool {
    let Some(name) = name.strip_prefix("siderolabs/") else { return false };
    let name = RENAMED.into_iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
    extensions(version).any(|offered| offered == name)
}

pub fn listing(version: Version) -> Value {
    let entry = |name| {
        json!({
            "name": format!("siderolabs/{name}"),
            "ref": format!("ghcr.io/siderolabs/{name}:{version}"),
            "digest": format!("sha256:{}", sha256(format!("{name}:{version}"))),
            "author": "Sidero Labs",
            "description": format!("This system extension provides {name}.\n"),
        })
    };
    extensions(version).map(entry).collect()
}

pub fn overlays(version: Version) -> Value {
    let entry = |(name, family)| {
        json!({
            "name": name,
            "image": format!("siderolabs/sbc-{family}"),
            "ref": format!("ghcr.io/siderolabs/sbc-{family}:v0.1.{}", version.minor),
            "digest": format!("sha256:{}", sha256(format!("{family}:{}", version.minor))),
        })
    };
    OVERLAYS.into_iter().map(entry).collect()
}
