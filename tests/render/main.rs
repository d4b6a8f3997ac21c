//! The machine-config renderer and the secrets, checked against real `talosctl` and `openssl` and Talos's own files.

#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "tests fail by panicking, and print their counts")]

mod conformance;
mod differential;
mod edits;
mod inputs;
mod judged;
mod nodes;
mod patching;
mod random;
mod secrets;
mod support;
mod text;
mod validation;
