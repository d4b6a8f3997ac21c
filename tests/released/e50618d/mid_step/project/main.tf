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
  rollout = { max_unavailable_workers = 3 }
  talos_version = "1.12.6"
  vip = local.ip[10]
}
resource "talos_proxmox_node" "cp-1" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve1"
  name = "cp-1"
  network = [{ address = local.cidr[11], gateway = local.ip[1] }]
  role = "controlplane"
  talos_version = "1.12.7"
}
resource "talos_proxmox_node" "cp-2" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve2"
  name = "cp-2"
  network = [{ address = local.cidr[12], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "cp-3" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve3"
  name = "cp-3"
  network = [{ address = local.cidr[13], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "w-1" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve1"
  memory_mib = 8192
  name = "w-1"
  network = [{ address = local.cidr[101], gateway = local.ip[1] }]
  role = "worker"
}
resource "talos_proxmox_node" "w-2" {
  cluster = talos_proxmox_cluster.prod.handle
  host = "pve2"
  name = "w-2"
  network = [{ address = local.cidr[102], gateway = local.ip[1] }]
  patches = [yamlencode({ machine = { files = [{ path = "/var/a", op = "create", content = "a", permissions = 420 }] } })]
  role = "worker"
}
resource "talos_proxmox_node" "w-3" {
  cluster = talos_proxmox_cluster.prod.handle
  cores = 4
  host = "pve3"
  name = "w-3"
  network = [{ address = local.cidr[103], gateway = local.ip[1] }]
  role = "worker"
}
resource "talos_kubernetes" "api" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes = [talos_proxmox_node.cp-1.member, talos_proxmox_node.cp-2.member, talos_proxmox_node.cp-3.member, talos_proxmox_node.w-1.member, talos_proxmox_node.w-2.member, talos_proxmox_node.w-3.member]
}
output "kubeconfig" {
  value = talos_kubernetes.api.kubeconfig
  sensitive = true
}
output "talosconfig" {
  value = talos_kubernetes.api.talosconfig
  sensitive = true
}

resource "talos_proxmox_vm" "web" {
  name = "web"
  host = "pve1"
  image = "local:import/debian.qcow2"
  cores = 4
}
