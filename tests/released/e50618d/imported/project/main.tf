terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}
variable "subnet" { default = "127.0.16.0/20" }
locals {
  ip = [for n in range(130) : cidrhost(var.subnet, n)]
  cidr = [for ip in local.ip : "${ip}/20"]
}
resource "talos_proxmox_cluster" "prod" {
  config_contract = "1.12"
  kubernetes_version = "1.33.4"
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
resource "talos_proxmox_node" "cp-2" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve1"
  name = "cp-2"
  network = [{ address = local.cidr[12], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "w-1" {
  cluster = talos_proxmox_cluster.prod.handle
  cores = 3
  data_disks = { data = { bus = "scsi", slot = 2, size_gib = 10 } }
  host = "pve1"
  name = "w-1"
  network = [{ address = local.cidr[101], gateway = local.ip[1] }]
  role = "worker"
}
resource "talos_kubernetes" "api" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes = [talos_proxmox_node.cp-1.member, talos_proxmox_node.cp-2.member, talos_proxmox_node.w-1.member]
}
output "kubeconfig" {
  value = talos_kubernetes.api.kubeconfig
  sensitive = true
}
output "talosconfig" {
  value = talos_kubernetes.api.talosconfig
  sensitive = true
}

provider "talos" {
  cluster_secrets = { prod = file("secrets.yaml") }
}
resource "talos_proxmox_vm" "old" {
  name = "old"
  host = "pve1"
  cores = 4
  data_disks = { data = { size_gib = 8 } }
}
resource "talos_proxmox_node" "bare" {
  name = "bare"
  host = "pve1"
  talos_version = "1.12.6"
}
resource "talos_proxmox_bridge" "vmbr0" {
  name = "vmbr0"
  host = "pve1"
  ports = ["eno1"]
  vlan_aware = true
  address = "127.236.72.1/20"
  gateway = local.ip[1]
}
resource "talos_nocloud_snippet" "seed" {
  name = "seed"
  host = "pve1"
  hostname = "seed"
}
resource "talos_proxmox_image" "debian" {
  host = "pve1"
  url = "http://127.0.0.1:1/debian.qcow2"
  file_name = "debian.qcow2"
}

resource "talos_proxmox_vm" "late" {
  name = "late"
  host = "pve1"
}
