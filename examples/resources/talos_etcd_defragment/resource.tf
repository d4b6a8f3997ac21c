resource "talos_etcd_defragment" "monthly" {
  cluster    = talos_proxmox_cluster.prod.handle
  triggers   = { month = formatdate("YYYY-MM", plantimestamp()) }
  depends_on = [talos_kubernetes.prod]
}
