terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}
variable "subnet" { default = "127.0.16.0/20" }
locals {
  ip = [for n in range(130) : cidrhost(var.subnet, n)]
  cidr = [for ip in local.ip : "${ip}/20"]
}
resource "talos_proxmox_cluster" "prod" {
  kubernetes_version = "1.34.3"
  name = "prod"
  talos_version = "1.12.6"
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
resource "talos_proxmox_node" "w-2" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve2"
  name = "w-2"
  network = [{ address = local.cidr[102], gateway = local.ip[1] }]
  role = "worker"
}
resource "talos_proxmox_node" "w-3" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve3"
  name = "w-3"
  network = [{ address = local.cidr[103], gateway = local.ip[1] }]
  role = "worker"
}
resource "talos_kubernetes" "api" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes = [talos_proxmox_node.cp-1.member, talos_proxmox_node.w-1.member, talos_proxmox_node.w-2.member, talos_proxmox_node.w-3.member]
}
output "kubeconfig" {
  value = talos_kubernetes.api.kubeconfig
  sensitive = true
}
output "talosconfig" {
  value = talos_kubernetes.api.talosconfig
  sensitive = true
}

resource "talos_proxmox_vm" "tainted" {
  name = "tainted"
  host = "pve1"
  image = "local:import/debian.qcow2"
}
resource "talos_proxmox_vm" "absent" {
  name = "absent"
  host = "pve1"
  image = "local:import/debian.qcow2"
}
resource "talos_proxmox_node" "bare" {
  name = "bare"
  host = "pve1"
  talos_version = "1.12.6"
}
