# terraform apply -invoke=action.talos_etcd_snapshot.prod
action "talos_etcd_snapshot" "prod" {
  config {
    cluster   = talos_proxmox_cluster.prod.handle
    directory = "snapshots"
  }
}
