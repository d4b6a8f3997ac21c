# terraform apply -invoke=action.talos_etcd_defragment.prod
action "talos_etcd_defragment" "prod" {
  config {
    cluster = talos_proxmox_cluster.prod.handle
  }
}
