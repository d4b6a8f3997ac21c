//! Releases of Talos, and of Kubernetes, which is numbered alike.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// `v1.MINOR.PATCH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let (minor, patch) = text.strip_prefix('v').unwrap_or(text).strip_prefix("1.")?.split_once('.')?;
        Some(Self { minor: minor.parse().ok()?, patch: patch.parse().ok()? })
    }

    /// The version in an image's tag, without a suffix such as `-fat`.
    pub fn of_image(image: &str) -> Option<Self> {
        Self::parse(image.split('@').next()?.rsplit_once(':')?.1.split('-').next()?)
    }

    /// The Kubernetes minors that this Talos supports.
    pub fn kubernetes_minors(self) -> RangeInclusive<u32> {
        self.minor + 18..=self.minor + 23
    }

    /// Why this Talos does not run that Kubernetes, if it does not.
    pub fn refuses_kubernetes(self, kubernetes: Self) -> Option<String> {
        let minors = self.kubernetes_minors();
        let age = if kubernetes.minor < *minors.start() { "old" } else { "new" };
        let why = || {
            format!("version of Kubernetes {} is too {age} to be used with Talos {}", kubernetes.bare(), self.bare())
        };
        (!minors.contains(&kubernetes.minor)).then(why)
    }

    /// Without the `v`, as error messages have it.
    pub fn bare(self) -> String {
        format!("1.{}.{}", self.minor, self.patch)
    }

    /// What this Talos runs when the config names no image.
    pub fn default_kubernetes(self) -> Self {
        Self { minor: *self.kubernetes_minors().end(), patch: 0 }
    }

    pub fn etcd(self) -> &'static str {
        match self.minor {
            10 if self.patch >= 9 => "3.5.26",
            ..=10 => "3.5.21",
            11..=13 => "3.6.5",
            _ => "3.7.0",
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v1.{}.{}", self.minor, self.patch)
    }
}
