//! Every hardware attribute, with two values and what Proxmox must then hold. Those that get along share a machine.

/// A plain VM, a worker, or one of each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Vm,
    Node,
}

pub struct Machine {
    pub name: &'static str,
    pub kinds: &'static [Kind],
    /// What it has besides its rows, as JSON.
    pub base: &'static str,
    /// Whether all of its edits are made without a restart.
    pub is_live: bool,
    pub rows: &'static [Row],
}

/// A path in the resource, its first and second value as JSON, and a fact about the VM with a pattern for each of
/// first, second and unset. A pattern that begins with `!` must not match, and an absent fact is empty.
pub type Row = (&'static str, [&'static str; 2], &'static str, [&'static str; 3]);

const BOTH: &[Kind] = &[Kind::Vm, Kind::Node];

const fn machine(name: &'static str, kinds: &'static [Kind], base: &'static str, rows: &'static [Row]) -> Machine {
    Machine { name, kinds, base, is_live: false, rows }
}

/// What a token may do.
#[rustfmt::skip]
pub const MACHINES: &[Machine] = &[
    Machine { is_live: true, ..machine("live", BOTH, "{}", &[
        ("description", [r##""# Größe: 100% \"ok\"; a=b&c\n\n  [x] 日本 ""##, r#""two\r\nlines: %41\n""#], "description", ["^# Größe: 100% \"ok\"; a=b&c\n\n  \\[x\\] 日本", "^two\r?\nlines: %41", "^<!--"]),
        ("tags", [r#"["b", "A", "c.d+e"]"#, r#"["z_1"]"#], "tags", [r"^a;b;c\.d\+e$", "^z_1$", "^$"]),
        ("pool", [r#""one""#, r#""one/two""#], "pool", ["^one$", "^one/two$", "^$"]),
        ("start_on_boot", ["true", "false"], "onboot", ["1", "0", "1"]),
        ("firewall/input_policy", [r#""ACCEPT""#, r#""REJECT""#], "firewall policy_in", ["ACCEPT", "REJECT", "^$"]),
        ("firewall/output_policy", [r#""DROP""#, r#""REJECT""#], "firewall policy_out", ["DROP", "REJECT", "^$"]),
        ("firewall/rules/0/direction", [r#""in""#, r#""out""#], "rule 0 type", ["in", "out", "^$"]),
        ("firewall/rules/0/action", [r#""DROP""#, r#""REJECT""#], "rule 0 action", ["DROP", "REJECT", "^$"]),
        ("firewall/rules/0/protocol", [r#""tcp""#, r#""udp""#], "rule 0 proto", ["tcp", "udp", "^$"]),
        ("firewall/rules/0/ports", [r#""22,80-90""#, r#""domain""#], "rule 0 dport", ["^22,80:90$", "^domain$", "^$"]),
        ("firewall/rules/0/source", [r#""192.0.2.0/24,198.51.100.7""#, r#""2001:db8::/32""#], "rule 0 source", ["^192.0.2.0/24,198.51.100.7$", "^2001:db8::/32$", "^$"]),
        ("firewall/rules/0/destination", [r#""192.0.2.1-192.0.2.9""#, r#""2001:db8::1""#], "rule 0 dest", ["^192.0.2.1-192.0.2.9$", "^2001:db8::1$", "^$"]),
        ("firewall/rules/0/log", [r#""info""#, r#""nolog""#], "rule 0 log", ["info", "^(nolog)?$", "^$"]),
        ("firewall/rules/0/comment", [r#""Größe # 100% -p 日本""#, r#""a  b""#], "rule 0 comment", ["^Größe # 100% -p 日本$", "^a  b$", "^$"]),
                ("firewall/rules/0/source_ports", [r#""1024:2048""#, r#""53""#], "rule 0 sport", ["^1024:2048$", "^53$", "^$"]),
        ("firewall/rules/0/interface", [r#""net0""#, r#""net1""#], "rule 0 iface", ["^net0$", "^net1$", "^$"]),
        ("firewall/rules/0/enabled", ["false", "true"], "rule 0 enable", ["^0?$", "^1$", "^$"]),
        ("firewall/rules/3/protocol", [r#""icmp""#, r#""icmp""#], "rule 3 proto", ["icmp", "icmp", "^$"]),
        ("firewall/rules/3/icmp_type", [r#""echo-request""#, r#""echo-reply""#], "rule 3 icmp-type", ["request", "reply", "^$"]),
        ("firewall/rules/1/macro", [r#""SSH""#, r#""HTTPS""#], "rule 1 macro", ["SSH", "HTTPS", "^$"]),
        ("firewall/rules/2/security_group", [r#""web""#, r#""admin""#], "rule 2 action", ["web", "admin", "^$"]),
    ]) },
    machine("compute", BOTH, "{}", &[
        ("name", [r#""First.KIND.example""#, r#""second-KIND""#], "name", ["^First", "^second-", "^compute-"]),
        ("cores", ["1", "3"], "cores", ["^1$", "^3$", "^2$"]),
        ("sockets", ["4", "2"], "sockets", ["^4$", "^2$", "^1$"]),
        ("cpu_type", [r#""host""#, r#""x86-64-v3""#], "cpu", ["host", "x86-64-v3", "x86-64-v2-AES"]),
        ("cpu_flags", [r#"["+pdpe1gb", "-pcid"]"#, r#"["+aes"]"#], "cpu", [r"flags=\+pdpe1gb;-pcid", r"flags=\+aes", "!flags"]),
        ("numa", ["false", "true"], "numa", ["0", "1", "0"]),
        ("memory_mib", ["2048", "6144"], "memory", ["^2048$", "^6144$", "^4096$"]),
        ("balloon_mib", ["1024", "5120"], "balloon", ["^1024$", "^5120$", "^0$"]),
        ("machine", [r#""pc""#, r#""pc-q35-8.1""#], "machine", ["^pc$", "^pc-q35-8.1$", "^q35$"]),
        ("tpm", ["false", "true"], "tpmstate0", ["^$", "version=v2.0", "^$"]),
        ("extra_config", [r#"{"vga": "serial0", "keyboard": "de"}"#, r#"{"vga": "type=virtio,memory=32"}"#], "vga", ["serial0", "virtio", "^$"]),
    ]),
    machine("agent", &[Kind::Vm], "{}", &[("agent", ["false", "true"], "agent", ["0", "1", "0"])]),
    machine("agent", &[Kind::Node], "{}", &[("agent", ["true", "false"], "agent", ["1", "0", "1"])]),
    machine("pci", BOTH, "{}", &[
        ("pci/0/mapping", [r#""a-KIND""#, r#""b-KIND""#], "hostpci0", ["mapping=a-", "mapping=b-", "^$"]),
        ("pci/0/pcie", ["false", "true"], "hostpci0", ["!pcie", "pcie=1", "^$"]),
        ("pci/0/rombar", ["true", "false"], "hostpci0", ["!rombar", "rombar=0", "^$"]),
        ("pci/0/primary_gpu", ["false", "true"], "hostpci0", ["!x-vga", "x-vga=1", "^$"]),
    ]),
    machine("boot-disk", BOTH, r#"{"disk": {"bus": "scsi"}}"#, &[
        ("disk/storage", [r#""files""#, r#""local-lvm""#], "scsi0", ["^files:", "^local-lvm:", "^local-lvm:"]),
        ("disk/format", [r#""qcow2""#, r#""raw""#], "scsi0", [r"\.qcow2,", "!qcow2", "!qcow2"]),
        ("disk/cache", [r#""writeback""#, r#""unsafe""#], "scsi0", ["cache=writeback", "cache=unsafe", "!cache"]),
        ("disk/discard", ["true", "false"], "scsi0", ["discard=on", "!discard", "discard=on"]),
        ("disk/ssd", ["false", "true"], "scsi0", ["!ssd", "ssd=1", "!ssd"]),
        ("disk/iothread", ["true", "false"], "scsi0", ["iothread=1", "!iothread", "iothread=1"]),
        ("disk/extra", [r#"{"backup": "0"}"#, r#"{"mbps_rd": "50"}"#], "scsi0", ["backup=0", "!backup", "!mbps"]),
    ]),
    // Both disks move and grow under the running guest.
    Machine { is_live: true, ..machine("moving", BOTH, r#"{"data_disks": {"data": {"size_gib": 9}}}"#, &[
        ("disk/storage", [r#""local-lvm""#, r#""files""#], "virtio0", ["^local-lvm:", "^files:", "^(files|local-lvm):"]),
        ("data_disks/data/size_gib", ["8", "9"], "virtio1", ["size=8G", "size=9G", "size=9G"]),
        ("data_disks/data/storage", [r#""files""#, r#""files""#], "virtio1", ["^files:", "^files:", "^(files|local-lvm):"]),
    ]) },
    machine("data-disk", BOTH, "{}", &[
        ("data_disks/data/size_gib", ["8", "9"], "scsi3", ["serial=data,size=8G", "serial=data,size=9G", "^$"]),
        ("data_disks/data/bus", [r#""scsi""#, r#""scsi""#], "virtio1", ["^$", "^$", "^$"]),
        ("data_disks/data/slot", ["3", "3"], "scsi0", ["^$", "^$", "^$"]),
        ("data_disks/data/storage", [r#""files""#, r#""local-lvm""#], "scsi3", ["^files:", "^local-lvm:", "^$"]),
        ("data_disks/data/format", [r#""vmdk""#, r#""raw""#], "scsi3", [r"\.vmdk,", "!vmdk", "^$"]),
        ("data_disks/data/cache", [r#""none""#, r#""directsync""#], "scsi3", ["cache=none", "cache=directsync", "^$"]),
        ("data_disks/data/discard", ["true", "false"], "scsi3", ["discard=on", "!discard", "^$"]),
        ("data_disks/data/ssd", ["false", "true"], "scsi3", ["!ssd", "ssd=1", "^$"]),
        ("data_disks/data/iothread", ["true", "false"], "scsi3", ["iothread=1", "!iothread", "^$"]),
        ("data_disks/data/extra", [r#"{"replicate": "0"}"#, r#"{"aio": "threads"}"#], "scsi3", ["replicate=0", "aio=threads", "^$"]),
    ]),
    machine("nic", BOTH, r#"{"network": [{}, {"bridge": "vmbr0", "dhcp": false}]}"#, &[
        ("network/1/bridge", [r#""vmbr0""#, r#""vmbr1""#], "net1", ["bridge=vmbr0", "bridge=vmbr1", "bridge=vmbr0"]),
        ("network/1/vlan", ["7", "4094"], "net1", ["tag=7", "tag=4094", "!tag"]),
        ("network/1/mac", [r#""02:aa:00:00:01:NUMBER""#, r#""02:aa:00:00:02:NUMBER""#], "net1", ["=02:AA:00:00:01:", "=02:AA:00:00:02:", "=02:AA:00:00:02:"]),
        ("network/1/mtu", ["1400", "1280"], "net1", ["mtu=1400", "mtu=1280", "!mtu"]),
        ("network/1/extra", [r#"{"queues": "2"}"#, r#"{"rate": "12.5"}"#], "net1", ["queues=2", "rate=12.5", "!rate|queues"]),
        ("network/1/address", [r#""198.51.100.NUMBER/24""#, r#""203.0.113.NUMBER/24""#], "guest", [r"198.51.100.\d\d", r"203.0.113.\d\d", "!203.0.113"]),
        ("network/1/gateway", [r#""198.51.100.1""#, r#""203.0.113.1""#], "guest", [r"198.51.100.1\b", r"203.0.113.1\b", "!203.0.113"]),
        ("network/1/address6", [r#""2001:db8:1::NUMBER/64""#, r#""2001:db8:2::NUMBER/64""#], "guest", [r"2001:db8:1::\d\d", r"2001:db8:2::\d\d", "!2001:db8"]),
        ("network/1/gateway6", [r#""2001:db8:1::1""#, r#""2001:db8:2::1""#], "guest", [r"db8:1::1\b", r"db8:2::1\b", "!db8"]),
    ]),
        machine("exempt", &[Kind::Vm], r#"{"firewall": {}}"#, &[
        ("network/0/firewall", ["true", "false"], "net0", ["firewall=1", "!firewall=1", "firewall=1"]),
    ]),
    machine("dhcp", &[Kind::Vm], r#"{"network": [{}, {"bridge": "vmbr0"}]}"#, &[
        ("network/1/dhcp", ["true", "false"], "ipconfig1", ["ip=dhcp", "!dhcp", "ip=dhcp"]),
    ]),
    machine("tagged", &[Kind::Node], r#"{"network": [{}, {"bridge": "vmbr0"}]}"#, &[
        ("network/0/guest_vlan", ["7", "8"], "guest", [r"eth0\.7", r"eth0\.8", "!vlan"]),
        ("network/1/dhcp", ["true", "false"], "addresses", ["^2$", "^1$", "^2$"]),
    ]),
    machine("power", BOTH, "{}", &[("started", ["true", "false"], "status", ["running", "stopped", "running"])]),
    machine("growing", BOTH, "{}", &[("disk/size_gib", ["16", "24"], "virtio0", ["size=16G", "size=24G", "size=32G"])]),
    // Each of these replaces it.
    machine("identity", BOTH, r#"{"network": [{}, {"bridge": "vmbr0", "address": "${local.cidr[NUMBER + 40]}"}]}"#, &[
        ("vm_id", ["10NUMBER", "20NUMBER"], "vmid", ["^10..$", "^20..$", "^1..$"]),
        ("firmware", [r#""uefi""#, r#""uefi""#], "bios", ["ovmf", "ovmf", "seabios"]),
        ("secure_boot", ["false", "true"], "efidisk0", ["efitype=4m", "efitype=4m", "^$"]),
        ("disk/bus", [r#""sata""#, r#""scsi""#], "boot", ["order=sata", "order=scsi", "order=virtio"]),
        ("disk/slot", ["1", "2"], "boot", ["order=[a-z]+1", "order=[a-z]+2", "order=[a-z]+0"]),
        ("network/1/primary", ["false", "true"], "primary", ["0", "1", "0"]),
    ]),
    // The host has no device that could be split, so this one never starts.
    machine("mediated", &[Kind::Vm], r#"{"started": false, "pci": [{"mapping": "a-KIND"}]}"#, &[
        ("pci/0/mdev", [r#""nvidia-1""#, r#""i915-GVTg_V5_4""#], "hostpci0", ["mdev=nvidia-1", "mdev=i915-GVTg_V5_4", "!mdev"]),
    ]),
];

/// What takes more than the documented role.
#[rustfmt::skip]
pub const ROOTS_MACHINES: &[Machine] = &[
    Machine { is_live: true, ..machine("ordered", BOTH, "{}", &[
        ("protection", ["true", "false"], "protection", ["^1$", "^0?$", "^$"]),
        ("startup/order", ["1", "20"], "startup", ["^order=1,", "^order=20,", "^$"]),
        ("startup/up_delay", ["30", "0"], "startup", ["up=30", "up=0", "^$"]),
        ("startup/down_delay", ["60", "5"], "startup", ["down=60", "down=5", "^$"]),
    ]) },
    machine("huge", BOTH, r#"{"numa": true}"#, &[
        ("hugepages", [r#""2MiB""#, r#""1GiB""#], "hugepages", ["^2$", "^1024$", "^$"]),
    ]),
    machine("raw-pci", &[Kind::Vm], "{}", &[
        ("pci/0/id", [r#""0000:01:00""#, r#""02:00.0""#], "hostpci0", ["^0000:01:00$", "^02:00.0$", "^$"]),
    ]),
];
