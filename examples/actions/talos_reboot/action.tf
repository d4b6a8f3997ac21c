# terraform apply -invoke=action.talos_reboot.all
action "talos_reboot" "all" {
  config {
    cluster = talos_proxmox_cluster.prod.handle
    nodes   = talos_kubernetes.prod.nodes
  }
}
