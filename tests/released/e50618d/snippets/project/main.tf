terraform {
  required_providers { talos = { source = "talos-proxmox/talos" } }
}
provider "talos" {
  proxmox = { ssh = { password = "correct horse", fingerprints = ["SHA256:iL7Rc4IeWcwCwCKhkWxQXbX3HT/jwg7+3BGCVNssR14"] } }
}
resource "talos_nocloud_snippet" "seed" {
  name = "seed"
  host = "pve1"
  delivery = "snippets"
  hostname = "web"
  vendor_data = "#cloud-config\ntimezone: UTC\n"
}
resource "talos_proxmox_vm" "web" {
  name = "web"
  host = "pve1"
  image = "local:import/debian.qcow2"
  nocloud = talos_nocloud_snippet.seed.seed
  cloud_init = { user = "admin" }
}
