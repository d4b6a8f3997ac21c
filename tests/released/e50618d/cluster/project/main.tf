terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}
variable "subnet" { default = "127.0.16.0/20" }
locals {
  ip = [for n in range(130) : cidrhost(var.subnet, n)]
  cidr = [for ip in local.ip : "${ip}/20"]
}
resource "talos_proxmox_cluster" "prod" {
  cert_sans = ["k8s.example.com"]
  control_plane_patches = [yamlencode({ machine = { sysctls = { "fs.inotify.max_user_instances" = "4096" } } })]
  dns_domain = "prod.local"
  extensions = ["iscsi-tools"]
  kubernetes_version = "1.34.3"
  name = "prod"
  nameservers = [local.ip[53]]
  patches = [yamlencode({ machine = { sysctls = { "net.core.somaxconn" = "4096" } } })]
  pod_subnets = ["10.64.0.0/16"]
  rollout = { max_unavailable_workers = 2, drain_timeout = "5m" }
  schedule_on_control_planes = true
  search_domains = ["example.com"]
  service_subnets = ["10.65.0.0/16"]
  talos_version = "1.12.6"
  vip = local.ip[10]
  worker_patches = [yamlencode({ machine = { sysctls = { "fs.inotify.max_user_watches" = "4096" } } })]
}
resource "talos_proxmox_node" "cp-1" {
  cluster = talos_proxmox_cluster.prod.handle
  cores = 4
  disk = { storage = "local-lvm" }
  host = "pve1"
  name = "cp-1"
  network = [{ address = local.cidr[11], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "cp-2" {
  cluster = talos_proxmox_cluster.prod.handle
  disk = { storage = "local-lvm" }
  firmware = "uefi"
  host = "pve2"
  install = "iso"
  name = "cp-2"
  network = [{ address = local.cidr[12], gateway = local.ip[1] }]
  role = "controlplane"
}
resource "talos_proxmox_node" "cp-3" {
  cluster = talos_proxmox_cluster.prod.handle
  disk = { storage = "local-lvm" }
  host = "pve3"
  name = "cp-3"
  network = [{ address = local.cidr[13], gateway = local.ip[1] }]
  role = "controlplane"
  secure_boot = true
  tpm = true
}
resource "talos_proxmox_node" "w-1" {
  balloon_mib = 4096
  cluster = talos_proxmox_cluster.prod.handle
  cpu_flags = ["+pdpe1gb"]
  cpu_type = "host"
  data_disks = {
    data = { size_gib = 100, extra = { backup = "0" } }
    logs = { size_gib = 10, storage = "nfs", format = "qcow2", bus = "scsi", slot = 3, discard = false }
  }
  description = "The database: 100% <ours>.\n\n# Ask first"
  disk = { storage = "local-lvm", bus = "scsi", size_gib = 40, ssd = true, cache = "none" }
  extra_config = { keyboard = "de" }
  firewall = {
    input_policy  = "ACCEPT"
    output_policy = "ACCEPT"
    rules = [
      { protocol = "tcp", ports = "5432,8000:8080", source = "192.0.2.0/24", comment = "Clients", log = "info" },
      { macro = "SSH", action = "REJECT" },
      { direction = "out", destination = "198.51.100.1", action = "DROP" },
    ]
  }
  host = "pve1"
  hostname = "db-1"
  labels = { tier = "db", "node-role.kubernetes.io/db" = "" }
  memory_mib = 8192
  name = "w-1"
  network = [
    { address = local.cidr[101], gateway = local.ip[1], mac = "02:00:00:00:01:65", extra = { queues = "2" } },
    { address = local.cidr[121], vlan = 20, mtu = 1400, address6 = "2001:db8::121/64" },
    { address = local.cidr[122], guest_vlan = 40 },
  ]
  numa = true
  patches = [yamlencode({ machine = { sysctls = { "vm.max_map_count" = "4096" } } })]
  pci = [{ mapping = "gpu", pcie = true, rombar = false }]
  pool = "prod"
  role = "worker"
  sockets = 2
  start_on_boot = false
  tags = ["db", "prod"]
  taints = { dedicated = "db:NoSchedule" }
  timeouts = { update = "30m" }
  vm_id = 500
}
resource "talos_proxmox_node" "w-2" {
  cluster = talos_proxmox_cluster.prod.handle
  disk = { storage = "local-lvm" }
  extensions = ["util-linux-tools"]
  host = "pve2"
  kernel_args = ["mitigations=off"]
  name = "w-2"
  network = [{}]
  role = "worker"
}
resource "talos_proxmox_node" "w-3" {
  agent = false
  cluster = talos_proxmox_cluster.prod.handle
  disk = { storage = "local-lvm" }
  host = "pve3"
  name = "w-3"
  nameservers = [local.ip[54]]
  network = [{ address = local.cidr[103], gateway = local.ip[1] }]
  role = "worker"
  talos_version = "1.13.4"
}
resource "talos_kubernetes" "api" {
  cluster = talos_proxmox_cluster.prod.handle
  nodes = [talos_proxmox_node.cp-1.member, talos_proxmox_node.cp-2.member, talos_proxmox_node.cp-3.member, talos_proxmox_node.w-1.member, talos_proxmox_node.w-2.member, talos_proxmox_node.w-3.member]
  timeouts = { create = "15m" }
  wait_for = "ready"
}
output "kubeconfig" {
  value = talos_kubernetes.api.kubeconfig
  sensitive = true
}
output "talosconfig" {
  value = talos_kubernetes.api.talosconfig
  sensitive = true
}
