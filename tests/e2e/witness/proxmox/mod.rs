//! The provider and the lab against Proxmox's own API server.
