//! Talos and Kubernetes versions, and which of them work together.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::config::Release;

/// A version that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{given:?} is not a {what}; write {form}")]
pub struct InvalidVersion {
    given: String,
    what: &'static str,
    form: &'static str,
}

/// A version, or a pair of versions, that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    /// Older than every table that we carry.
    #[error("Talos {0} is too old; use {oldest} or later", oldest = Release::oldest().contract)]
    TooOld(Contract),
    /// Talos refuses a config whose Kubernetes is outside its range.
    #[error(
        "Talos {talos} runs Kubernetes 1.{} to 1.{}, not {kubernetes}; change one of the two versions",
        minors.start(),
        minors.end()
    )]
    Kubernetes {
        /// The Talos minor.
        talos: Contract,
        /// The Kubernetes version that it cannot run.
        kubernetes: KubernetesVersion,
        /// The Kubernetes minors that it can.
        minors: RangeInclusive<u64>,
    },
}

impl Unsupported {
    /// Its words without the advice.
    pub fn cause(&self) -> String {
        self.to_string().split(';').next().unwrap_or_default().to_owned()
    }
}

macro_rules! full_version {
    ($(#[$doc:meta])* $name:ident, $what:literal, $form:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(semver::Version);

        impl $name {
            /// The version as image tags and URLs spell it, with a leading `v`.
            pub fn tag(&self) -> String {
                format!("v{}", self.0)
            }

            /// The major, minor and patch numbers.
            pub fn numbers(&self) -> (u64, u64, u64) {
                (self.0.major, self.0.minor, self.0.patch)
            }
        }

        impl FromStr for $name {
            type Err = InvalidVersion;

            fn from_str(text: &str) -> Result<Self, InvalidVersion> {
                semver::Version::parse(text.strip_prefix('v').unwrap_or(text))
                    .ok()
                    .filter(|version| version.build.is_empty())
                    .map(Self)
                    .ok_or_else(|| InvalidVersion { given: text.to_owned(), what: $what, form: $form })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

full_version!(
    /// A Talos release, such as 1.12.6 or 1.14.0-rc.1.
    TalosVersion,
    "Talos version",
    "all three numbers, such as \"1.12.6\""
);

full_version!(
    /// A Kubernetes release, such as 1.34.3.
    KubernetesVersion,
    "Kubernetes version",
    "all three numbers, such as \"1.34.3\""
);

impl KubernetesVersion {
    /// Its second number.
    pub fn minor(&self) -> u64 {
        self.0.minor
    }
}

impl TalosVersion {
    /// The minor that this release belongs to.
    pub fn contract(&self) -> Contract {
        Contract::new(self.0.major, self.0.minor)
    }

    /// The minor of the etcd 3 that it brings.
    pub fn etcd_minor(&self) -> u64 {
        match self.0.minor {
            ..=10 => 5,
            11..=13 => 6,
            _ => 7,
        }
    }

    /// Refuses a Talos older than our tables. A newer one passes, and renders with a warning.
    pub fn check_supported(&self) -> Result<(), Unsupported> {
        self.contract().check_supported()
    }

    /// Checks that this Talos runs that Kubernetes. A Talos newer than our tables is given the benefit of the doubt.
    pub fn supports(&self, kubernetes: &KubernetesVersion) -> Result<(), Unsupported> {
        self.contract().supports(kubernetes)
    }
}

/// A Talos minor. As a *contract* it selects which config is generated, so that upgrading Talos changes no config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Contract {
    major: u64,
    minor: u64,
}

impl Contract {
    /// The contract `major.minor`.
    pub const fn new(major: u64, minor: u64) -> Self {
        Self { major, minor }
    }

    /// The major and minor numbers.
    pub const fn numbers(self) -> (u64, u64) {
        (self.major, self.minor)
    }

    /// A version that has every fix of this minor, for when the patch release is not known.
    pub fn latest(self) -> TalosVersion {
        TalosVersion(semver::Version::new(self.major, self.minor, u64::MAX))
    }

    /// Refuses a contract older than our tables.
    pub fn check_supported(&self) -> Result<(), Unsupported> {
        if *self < Release::oldest().contract { Err(Unsupported::TooOld(*self)) } else { Ok(()) }
    }

    /// Checks that this Talos minor runs that Kubernetes; see [`TalosVersion::supports`].
    pub fn supports(&self, kubernetes: &KubernetesVersion) -> Result<(), Unsupported> {
        self.check_supported()?;
        let release = Release::nearest(*self);
        let (major, minor, _) = kubernetes.numbers();
        if release.contract < *self || (major == 1 && release.kubernetes_minors.contains(&minor)) {
            return Ok(());
        }
        let minors = release.kubernetes_minors.clone();
        Err(Unsupported::Kubernetes { talos: *self, kubernetes: kubernetes.clone(), minors })
    }
}

impl FromStr for Contract {
    type Err = InvalidVersion;

    /// Reads a minor as Talos does: whatever follows a second dot is ignored, so a full version names its minor.
    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        let mut numbers = (text.strip_prefix('v').unwrap_or(text).split('.'))
            .map(|part| part.parse().ok().filter(|_| part.bytes().all(|byte| byte.is_ascii_digit())));
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(major), Some(minor)) => Ok(Self::new(major, minor)),
            _ => Err(InvalidVersion {
                given: text.to_owned(),
                what: "Talos minor version",
                form: "two numbers in quotes, such as \"1.12\"",
            }),
        }
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn talos(text: &str) -> TalosVersion {
        text.parse().unwrap()
    }

    #[test]
    fn the_leading_v_is_optional_and_a_minor_alone_is_refused() {
        assert_eq!(talos("v1.12.6"), talos("1.12.6"));
        assert_eq!((talos("v1.12.6").to_string(), talos("1.12.6").tag()), ("1.12.6".into(), "v1.12.6".into()));
        assert!(talos("1.14.0-rc.1") < talos("1.14.0") && talos("1.9.6") < talos("1.10.0"));
        assert!("1.12".parse::<TalosVersion>().unwrap_err().to_string().contains("all three numbers"));
    }

    #[test]
    fn contracts_are_read_as_talos_reads_them() {
        for text in ["1.14", "v1.14.6", "v1.14.0-rc.1"] {
            assert_eq!(text.parse(), Ok(Contract::new(1, 14)));
        }
        for text in ["v1.14-rc", "1", "", "1.+2", "latest"] {
            assert!(text.parse::<Contract>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_unsupported_pair_names_the_range() {
        let kubernetes = "1.36.0".parse().unwrap();
        let error = talos("1.12.6").supports(&kubernetes).unwrap_err().to_string();
        assert!(error.contains("1.30 to 1.35"), "{error}");
        assert_eq!(talos("1.13.0").supports(&kubernetes), Ok(()));
        assert_eq!(talos("1.99.0").supports(&kubernetes), Ok(()));
        assert!(talos("1.8.4").check_supported().is_err());
    }
}
