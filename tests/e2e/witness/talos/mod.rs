//! Talos's own packages, as judges of what the provider writes.
