# A repository as it would run on the site in site.yaml, with that site's own addresses.

terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}

resource "talos_proxmox_cluster" "prod" {
  name               = "prod"
  vip                = "192.0.2.10"
  talos_version      = "1.13.4"
  kubernetes_version = "1.35.2"
  address_pool       = { ranges = ["192.0.2.11-192.0.2.49"], prefix = 24, gateway = "192.0.2.1" }
}

resource "talos_proxmox_node" "control" {
  count   = 3
  cluster = talos_proxmox_cluster.prod.handle
  name    = "cp-${count.index}"
  role    = "controlplane"
}

resource "talos_proxmox_node" "gpu" {
  cluster = talos_proxmox_cluster.prod.handle
  name    = "gpu-0"
  role    = "worker"
  pci     = [{ mapping = "gpu", pcie = true }]
}

resource "talos_kubernetes" "prod" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes   = concat(talos_proxmox_node.control[*].member, [talos_proxmox_node.gpu.member])
}
