terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}

variable "subnet" {
  description = "The nodes' network, such as 192.0.2.0/24. Its first address is the gateway."
  type        = string
}

resource "talos_proxmox_cluster" "prod" {
  name               = "prod"
  vip                = cidrhost(var.subnet, 10)
  talos_version      = "1.13.4"
  kubernetes_version = "1.35.2"
  address_pool = {
    ranges  = ["${cidrhost(var.subnet, 11)}-${cidrhost(var.subnet, 99)}"]
    prefix  = split("/", var.subnet)[1]
    gateway = cidrhost(var.subnet, 1)
  }
}

resource "talos_proxmox_node" "all" {
  count   = 6
  cluster = talos_proxmox_cluster.prod.handle
  name    = "prod-${count.index}"
  role    = count.index < 3 ? "controlplane" : "worker"
}

resource "talos_kubernetes" "prod" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes   = talos_proxmox_node.all[*].member
}

output "kubeconfig" {
  value     = talos_kubernetes.prod.kubeconfig
  sensitive = true
}

output "talosconfig" {
  value     = talos_kubernetes.prod.talosconfig
  sensitive = true
}
