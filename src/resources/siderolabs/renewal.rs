//! When a stored client certificate is replaced.

use std::time::{Duration, SystemTime};

use crate::talos::credentials::{ClientCredentials, expires_at};

/// Whether credentials could not be read, or expire within `margin`.
pub fn is_due(credentials: Option<ClientCredentials>, margin: Duration) -> bool {
    let expiry = credentials.and_then(|credentials| expires_at(&credentials.certificate_pem).ok());
    expiry.zip(now().checked_add(margin)).is_none_or(|(expiry, limit)| expiry < limit)
}

/// A debug build can be told the time, so that tests of stored states do not age. No TLS check reads this clock.
fn now() -> SystemTime {
    #[cfg(dev_build)]
    if let Some(fixed) = std::env::var("TALOS_RENEWAL_CLOCK").ok().and_then(|text| humantime::parse_rfc3339(&text).ok())
    {
        return fixed;
    }
    SystemTime::now()
}
