# One snapshot on each day that has an apply.
resource "talos_etcd_snapshot" "daily" {
  cluster    = talos_proxmox_cluster.prod.handle
  directory  = "snapshots"
  triggers   = { day = formatdate("YYYY-MM-DD", plantimestamp()) }
  depends_on = [talos_kubernetes.prod]
}
