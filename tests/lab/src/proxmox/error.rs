//! Errors as Proxmox words them.

use std::collections::BTreeMap;
use std::fmt;

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub text: String,
    /// What is wrong with each parameter, for a 400.
    pub parameters: BTreeMap<String, String>,
    /// Raised by the HTTP layer, so the reply has no JSON body.
    pub bare: bool,
}

/// What a Perl `die` becomes.
pub fn fail(text: impl Into<String>) -> ApiError {
    ApiError::new(500, text)
}

impl ApiError {
    pub fn new(status: u16, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), parameters: BTreeMap::new(), bare: false }
    }

    pub fn bare(status: u16, text: impl Into<String>) -> Self {
        Self { bare: true, ..Self::new(status, text) }
    }

    pub fn parameters(parameters: BTreeMap<String, String>) -> Self {
        Self { parameters, ..Self::new(400, "Parameter verification failed.") }
    }

    pub fn parameter(name: &str, why: impl Into<String>) -> Self {
        Self::parameters(BTreeMap::from([(name.into(), why.into())]))
    }

    /// Where one of several privileges would have done, Proxmox names none.
    pub fn forbidden_unexplained() -> Self {
        Self::new(403, "Permission check failed")
    }

    pub fn forbidden(why: impl fmt::Display) -> Self {
        Self::new(403, format!("Permission check failed ({why})"))
    }
}

/// The error as the last line of a task.
impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.status != 500 {
            write!(f, "{} ", self.status)?;
        }
        f.write_str(&self.text)?;
        self.parameters.iter().try_for_each(|(name, why)| write!(f, " {name}: {why}"))
    }
}
