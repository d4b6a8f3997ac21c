//! The CPU models and flags that a VM may have.

use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::params::Props;
use crate::Pve;

/// Proxmox has more of them.
const MODELS: &str = "host max x86-64-v2 x86-64-v2-AES x86-64-v3 x86-64-v4 kvm64 kvm32 qemu64 qemu32 486 pentium \
    pentium2 pentium3 athlon phenom coreduo core2duo Conroe Penryn Nehalem Westmere SandyBridge IvyBridge Haswell \
    Broadwell Skylake-Client Skylake-Server Opteron_G1 Opteron_G2 Opteron_G3 Opteron_G4 Opteron_G5 EPYC EPYC-Rome";

fn flags(release: Pve) -> &'static str {
    match release {
        Pve::V8 => {
            "pcid, spec-ctrl, ibpb, ssbd, virt-ssbd, amd-ssbd, amd-no-ssb, pdpe1gb, md-clear, hv-tlbflush, hv-evmcs, aes"
        }
        Pve::V9 => {
            "aes, amd-no-ssb, amd-ssbd, hv-evmcs, hv-tlbflush, ibpb, md-clear, nested-virt, pcid, pdpe1gb, spec-ctrl, \
             ssbd, virt-ssbd"
        }
    }
}

pub fn models() -> Value {
    MODELS.split_whitespace().map(|name| json!({ "name": name, "custom": 0, "vendor": "default" })).collect()
}

/// The lab has no custom model.
pub fn check(value: &str, release: Pve) -> Result<()> {
    let (cpu, known) = (Props::read(value, "cputype"), flags(release));
    let is_known = |flag: &str| known.split(", ").any(|known| flag.get(1..) == Some(known));
    let why = match cpu.get("cputype").unwrap_or_default() {
        "" => "CPU is missing cputype".to_owned(),
        model if let Some(name) = model.strip_prefix("custom-") => format!("Custom cputype '{name}' not found"),
        model if !MODELS.split_whitespace().any(|known| known == model) => {
            format!("Built-in cputype '{model}' is not defined (missing 'custom-' prefix?)")
        }
        _ if cpu.get("flags").is_none_or(|flags| flags.split(';').all(is_known)) => return Ok(()),
        _ => format!("VM-specific CPU flags must be a subset of: {known}"),
    };
    Err(ApiError::parameter("cpu", format!("invalid format - {why}\n")))
}
