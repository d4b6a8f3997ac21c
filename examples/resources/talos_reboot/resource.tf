# Adding this reboots the nodes, and so does each new reason.
resource "talos_reboot" "all" {
  cluster  = talos_proxmox_cluster.prod.handle
  nodes    = talos_kubernetes.prod.nodes
  triggers = { reason = "ticket 4711" }
}
