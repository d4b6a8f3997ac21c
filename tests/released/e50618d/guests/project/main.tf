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

resource "talos_proxmox_image" "talos" {
  host = "pve2"
  talos_version = "1.13.4"
  extensions = ["qemu-guest-agent"]
  kernel_args = ["mitigations=off"]
}
resource "talos_proxmox_image" "live" {
  host = "pve1"
  url = "http://127.129.121.1:18080/image/c9078f9419961640c712a8bf2bb9174933dfcf1da383fd8ea2b7dc21493f8bac/v1.12.6/metal-amd64.iso"
  file_name = "live.iso"
}
resource "talos_proxmox_bridge" "vmbr1" {
  name = "vmbr1"
  host = "pve1"
  ports = ["eno2"]
  vlan_aware = true
  mtu = 9000
  address = local.cidr[50]
  comment = "Storage"
}
resource "talos_nocloud_snippet" "seed" {
  name = "seed"
  host = "pve1"
  hostname = "seeded"
  network = [{ bridge = "vmbr0", address = local.cidr[21], gateway = local.ip[1] }]
  nameservers = [local.ip[53]]
  user_data = "#cloud-config\ntimezone: UTC\n"
  vendor_data = "#cloud-config\n{}\n"
}
resource "talos_nocloud_snippet" "raw" {
  name = "raw"
  host = "pve1"
  meta_data = "instance-id: raw\n"
  network_config = "{version: 2, ethernets: {eth0: {dhcp4: true}}}"
  user_data_wo = "#cloud-config\npassword: throwaway\n"
  user_data_wo_version = 3
}
resource "talos_proxmox_vm" "bastion" {
  name = "bastion"
  host = "pve1"
  image = "local:import/debian.qcow2"
  description = "The bastion"
  tags = ["edge"]
  pool = "prod"
  cores = 4
  memory_mib = 2048
  tpm = true
  firmware = "uefi"
  extra_config = { keyboard = "de" }
  pci = [{ mapping = "gpu" }]
  disk = { storage = "local-lvm", bus = "scsi", size_gib = 20, ssd = true }
  network = [{ bridge = "vmbr0", address = local.cidr[20], gateway = local.ip[1] }, { bridge = talos_proxmox_bridge.vmbr1.name, vlan = 7, mtu = 9000 }]
  cloud_init = { user = "admin", password = "throwaway", domain = "example.com", nameservers = [local.ip[53]], ssh_keys = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA admin"] }
  data_disks = {
    data = { size_gib = 100, extra = { backup = "0" } }
    logs = { size_gib = 10, storage = "nfs", format = "qcow2", bus = "scsi", slot = 3, discard = false }
  }
  firewall = {
    input_policy  = "ACCEPT"
    output_policy = "ACCEPT"
    rules = [
      { protocol = "tcp", ports = "5432,8000:8080", source = "192.0.2.0/24", comment = "Clients", log = "info" },
      { macro = "SSH", action = "REJECT" },
      { direction = "out", destination = "198.51.100.1", action = "DROP" },
    ]
  }
}
resource "talos_proxmox_vm" "base" {
  name = "base"
  host = "pve1"
  image = "local:import/debian.qcow2"
  disk = { storage = "local-lvm" }
  network = [{ bridge = "vmbr0" }]
  template = true
  cores = 3
}
resource "talos_proxmox_vm" "copy" {
  name = "copy"
  host = "pve1"
  clone = talos_proxmox_vm.base.vm_id
  memory_mib = 1024
  cloud_init = { password_wo = "throwaway", password_wo_version = 1 }
}
resource "talos_proxmox_vm" "raw-seeded" {
  name = "raw-seeded"
  host = "pve1"
  image = "local:import/debian.qcow2"
  disk = { storage = "local-lvm" }
  network = [{ bridge = "vmbr0" }]
  nocloud = talos_nocloud_snippet.raw.seed
}
resource "talos_proxmox_vm" "live" {
  name = "live"
  host = "pve1"
  disk = { storage = "local-lvm" }
  network = [{ bridge = "vmbr0" }]
  cdrom = talos_proxmox_image.live.file_id
}
resource "talos_proxmox_node" "seeded" {
  name = "seeded"
  host = "pve1"
  talos_version = "1.12.6"
  disk = { storage = "local-lvm" }
  network = [{ bridge = "vmbr0" }]
  nocloud = talos_nocloud_snippet.seed.seed
}
resource "talos_proxmox_node" "bare" {
  name = "bare"
  host = "pve1"
  talos_version = "1.12.6"
  disk = { storage = "local-lvm" }
  network = [{ bridge = "vmbr0", address = local.cidr[22], gateway = local.ip[1] }]
  install = "iso"
}
