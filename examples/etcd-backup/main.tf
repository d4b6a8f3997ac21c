terraform {
  required_providers {
    talos = { source = "talos-proxmox/talos" }
  }
}

variable "subnet" {
  description = "The network of the Proxmox hosts' bridge, such as 192.0.2.0/24. Its first address is the router."
  type        = string
}

variable "bucket" {
  description = "The S3 bucket for the snapshots."
  type        = object({ endpoint = string, name = string, region = string })
}

variable "bucket_key" {
  description = "A key that may write to that bucket."
  type        = object({ id = string, secret = string })
  sensitive   = true
}

variable "age_recipient" {
  description = "The public key that age-keygen has printed. Keep its file outside this cluster."
  type        = string
}

variable "restore" {
  description = "A snapshot from the bucket and that file, for the day when etcd is lost."
  type        = object({ snapshot = string, identity_file = string })
  default     = null
}

locals {
  backup = templatefile("${path.module}/backup.yaml", {
    cluster   = "prod"
    bucket    = var.bucket
    key       = var.bucket_key
    recipient = var.age_recipient
  })
}

resource "talos_proxmox_cluster" "prod" {
  name               = "prod"
  vip                = cidrhost(var.subnet, 10)
  talos_version      = "1.12.6"
  kubernetes_version = "1.34.3"

  address_pool = {
    ranges  = ["${cidrhost(var.subnet, 11)}-${cidrhost(var.subnet, 49)}"]
    prefix  = tonumber(split("/", var.subnet)[1])
    gateway = cidrhost(var.subnet, 1)
  }

  control_plane_patches = [yamlencode({
    machine = {
      features = {
        # Pods of this one namespace may ask for a snapshot, and for nothing else.
        kubernetesTalosAPIAccess = {
          enabled                     = true
          allowedRoles                = ["os:etcd:backup"]
          allowedKubernetesNamespaces = ["etcd-backup"]
        }
      }
    }
    cluster = { inlineManifests = [{ name = "etcd-backup", contents = local.backup }] }
  })]
}

resource "talos_proxmox_node" "all" {
  count   = 4
  cluster = talos_proxmox_cluster.prod.handle
  name    = "prod-${count.index}"
  role    = count.index < 3 ? "controlplane" : "worker"
}

resource "talos_kubernetes" "prod" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes   = talos_proxmox_node.all[*].member

  restore_from          = try(var.restore.snapshot, null)
  restore_identity_file = try(var.restore.identity_file, null)
}

output "talosconfig" {
  value     = talos_kubernetes.prod.talosconfig
  sensitive = true
}
