//! Programs that we did not write, as judges of the provider and of the lab. Those that are set up outside this
//! repository are named by the environment, and their tests are ignored; `docs/witnesses.md` says how to run them.

mod clients;
mod facts;
mod machined;
mod proxmox;
mod talos;
