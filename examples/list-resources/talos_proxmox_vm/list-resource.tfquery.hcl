list "talos_proxmox_vm" "databases" {
  provider = talos
  config {
    name_prefix = "db-"
  }
}
