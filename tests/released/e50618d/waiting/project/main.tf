terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}
variable "subnet" { default = "127.0.16.0/20" }
locals {
  ip = [for n in range(130) : cidrhost(var.subnet, n)]
  cidr = [for ip in local.ip : "${ip}/20"]
}
resource "talos_proxmox_cluster" "prod" {
  kubernetes_version = "1.35.0"
  name = "prod"
  talos_version = "1.14.0"
  vip = local.ip[10]
}
resource "talos_proxmox_node" "cp-1" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve1"
  name = "cp-1"
  network = [{ address = local.cidr[11], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "w-1" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve1"
  name = "w-1"
  network = [{ address = local.cidr[101], gateway = local.ip[1] }]
  role = "worker"
}
