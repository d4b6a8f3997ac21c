# A cluster that knows its Proxmox: the cloud controller manager, volumes through the CSI plugin, and workers with GPUs.

terraform {
  required_providers {
    talos = { source = "talos-proxmox/talos" }
    helm  = { source = "hashicorp/helm", version = ">= 3.0" }
  }
}

variable "subnet" {
  description = "The nodes' network, such as 192.0.2.0/24. Its first address is the gateway."
  type        = string
}

variable "proxmox_url" {
  description = "Proxmox as pods reach it, such as https://pve1.example.com:8006. They trust only public CAs."
  type        = string
}

variable "tokens" {
  description = "The secrets of the two tokens that the guide to placement makes."
  type        = object({ ccm = string, csi = string })
  sensitive   = true
}

variable "charts" {
  description = "Where the two charts are."
  type        = string
  default     = "oci://ghcr.io/sergelogvinov/charts"
}

resource "talos_proxmox_cluster" "prod" {
  name               = "prod"
  vip                = cidrhost(var.subnet, 10)
  talos_version      = "1.13.4"
  kubernetes_version = "1.34.3"
  region             = "basement"
  patches            = [yamlencode({ cluster = { externalCloudProvider = { enabled = true } } })]
  address_pool = {
    ranges  = ["${cidrhost(var.subnet, 11)}-${cidrhost(var.subnet, 99)}"]
    prefix  = split("/", var.subnet)[1]
    gateway = cidrhost(var.subnet, 1)
  }
}

resource "talos_proxmox_node" "control" {
  count   = 3
  cluster = talos_proxmox_cluster.prod.handle
  name    = "cp-${count.index}"
  role    = "controlplane"
}

# Each goes to a host where the mapping `gpu` has a device that no other VM has.
resource "talos_proxmox_node" "gpu" {
  count     = 3
  cluster   = talos_proxmox_cluster.prod.handle
  name      = "gpu-${count.index}"
  role      = "worker"
  cpu_type  = "host"
  pci       = [{ mapping = "gpu", pcie = true }]
  labels    = { "example.com/gpu" = "true" }
  migration = "restart"
}

resource "talos_kubernetes" "prod" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes   = concat(talos_proxmox_node.control[*].member, talos_proxmox_node.gpu[*].member)
}

provider "helm" {
  kubernetes = talos_kubernetes.prod.credentials
}

locals {
  config = { for name in ["ccm", "csi"] : name => {
    clusters = [{
      url          = "${var.proxmox_url}/api2/json"
      region       = talos_proxmox_cluster.prod.region
      token_id     = "kubernetes-${name}@pve!${name}"
      token_secret = var.tokens[name]
    }]
  } }
}

# Until it runs, every Node has a taint that keeps other pods away, CoreDNS among them.
resource "helm_release" "ccm" {
  name      = "proxmox-cloud-controller-manager"
  namespace = "kube-system"
  chart     = "${var.charts}/proxmox-cloud-controller-manager"
  values    = [yamlencode({ config = local.config.ccm })]
}

# Its pods are privileged, which Talos allows in this namespace.
resource "helm_release" "csi" {
  name      = "proxmox-csi-plugin"
  namespace = helm_release.ccm.namespace
  chart     = "${var.charts}/proxmox-csi-plugin"
  values = [yamlencode({
    config       = local.config.csi
    storageClass = [{ name = "local-lvm", storage = "local-lvm", fstype = "ext4", reclaimPolicy = "Delete" }]
  })]
}

output "kubeconfig" {
  value     = talos_kubernetes.prod.kubeconfig
  sensitive = true
}

output "talosconfig" {
  value     = talos_kubernetes.prod.talosconfig
  sensitive = true
}
