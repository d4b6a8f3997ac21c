//! Talos's own clients against the lab.
