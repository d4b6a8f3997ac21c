pve: 9
hosts:
  - { name: nuc1, memory_gib: 32 }
  - { name: nuc2, memory_gib: 32 }
  - { name: tower, memory_gib: 128, cpu: epyc }
storages:
  - { name: local, type: dir, content: [iso, import] }
  - { name: ceph, type: rbd }
bridges: [vmbr0]
pci_mappings:
  gpu: [tower]
