list "talos_proxmox_node" "prod" {
  provider = talos
  config {
    tags = ["kubernetes"]
  }
}
