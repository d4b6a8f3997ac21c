//! Random values for the keys of a VM, by the types in the schema.

use fastrand::Rng;
use serde_json::Value;

/// Parameters of the call, keys that a VM cannot be imported as both types with, and options that Proxmox works out.
const LEFT_OUT: &str = "node vmid delete revert digest force skiplock cdrom unused[n] name lock template \
                        import-from size format media";

/// Values of which the schema gives only a pattern or the name of a format, by key or by `KEY.OPTION`. `*` is any key.
const SAMPLES: &[(&str, &str)] = &[
    ("affinity", "0-3|0,2"),
    ("amd-sev", "std|type=es,no-debug=1"),
    ("args", "-cpu host,kvm=off"),
    ("boot", "cdn|c|dc|order=virtio3|order=virtio3;net0|legacy=ncd"),
    ("bootdisk", "virtio3|scsi0"),
    ("cicustom", "user=local:snippets/a.yaml|network=local:snippets/n,vendor=local:snippets/v"),
    ("cipassword|ciuser", "admin"),
    ("cpu", "host|kvm64|cputype=host,hidden=1|x86-64-v3,flags=+aes;-pcid|Skylake-Server,phys-bits=host"),
    ("description", "Notes.|# A\n\nb: ü"),
    ("hookscript", "local:snippets/hook.pl"),
    (
        "hostpci[n]",
        "0000:01:00|01:00.0;01:00.1,pcie=1,x-vga=on|mapping=gpu,rombar=0|host=02:00,romfile=a.bin|mapping=gpu,mdev=nvidia-63",
    ),
    ("hotplug", "0|1|disk|usb,network,disk|network,disk,cpu,memory,usb"),
    ("intel-tdx", "tdx,attestation=0"),
    (
        "ipconfig[n]",
        "ip=dhcp|ip=dhcp,ip6=auto|ip6=dhcp|ip=192.0.2.9/32,gw=198.51.100.1|ip=192.0.2.0/24|ip=manual|gw=192.0.2.1,ip=192.0.2.9/24,ip6=2001:db8::9/64,gw6=fe80::1",
    ),
    ("nameserver", "192.0.2.53|192.0.2.53 2001:db8::53"),
    ("parallel[n]", "/dev/parport0"),
    ("rng0", "source=/dev/urandom|/dev/random,period=500"),
    ("searchdomain", "a.example|a.example b.example"),
    ("serial[n]", "socket|/dev/ttyS0"),
    (
        "smbios1",
        "uuid=8d7d1c0e-5a3b-4c9e-9b1a-0123456789ab|base64=1,serial=YQ==,uuid=8D7D1C0E-5A3B-4C9E-9B1A-0123456789AB",
    ),
    ("sshkeys", "ssh-ed25519%20AAAA%20a%40b%0A"),
    ("startdate", "now|2006-06-17"),
    ("startup", "2|order=2,up=30|down=5"),
    ("tags", "a|B;a|a.b,c"),
    ("vmgenid", "0|1"),
    ("vmstatestorage", "local-lvm"),
    ("watchdog", "i6300esb|model=ib700,action=reset"),
    ("efidisk0.file|tpmstate0.file", "local-lvm:1"),
    (
        "*.file",
        "local-lvm:8|local-lvm:0.125|local-lvm:1.5|local:20|/dev/disk/by-id/ata-A|none,media=cdrom|cdrom,media=cdrom|local-lvm:cloudinit",
    ),
    ("*.bridge", "vmbr0"),
    ("*.cpus|*.hostnodes|*.trunks", "1|1-2;5"),
    ("*.dirid|*.mapping|*.model|*.name|*.product|*.vendor", "abc"),
    ("*.host", "spice|1-2|046d:c52b"),
    ("*.macaddr", "BC:24:11:00:00:01|bc:24:11:ab:cd:ef"),
    ("*.serial", "data|A%20B"),
    ("*.type", "pc|q35|pc-i440fx-2.11|pc-q35-6.2+pve0"),
    ("*.wwn", "0x5000c50015ea71ad"),
];

/// Each key with a chance of one in three, and the boot order last.
pub fn config(random: &mut Rng, keys: &Value) -> Vec<(String, String)> {
    let mut config = Vec::new();
    for (key, property) in fields(keys) {
        for number in 0..if key.ends_with("[n]") { 2 } else { 1 } {
            if random.u8(..3) == 0 {
                config.push((key.replace("[n]", &number.to_string()), value(random, key, property)));
            }
        }
    }
    config.sort_by_key(|(key, _)| key == "boot");
    config
}

fn fields(properties: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let is_drawn = |name: &str| LEFT_OUT.split_whitespace().all(|left| left != name);
    properties
        .as_object()
        .into_iter()
        .flatten()
        .filter(move |(name, field)| is_drawn(name) && field.get("alias").is_none())
}

fn value(random: &mut Rng, name: &str, property: &Value) -> String {
    if property["format"].is_object() {
        return options(random, name, &property["format"]);
    }
    let limit = |name: &str| property[name].as_f64().or(property[name].as_str().and_then(|text| text.parse().ok()));
    let least = limit("minimum").unwrap_or(1.0);
    let choices: Vec<String> = match (property["enum"].as_array(), property["type"].as_str()) {
        (Some(words), _) => words.iter().filter_map(Value::as_str).map(String::from).collect(),
        (_, Some("boolean")) if name.contains('.') => ["0", "1", "on", "no", "true"].map(String::from).into(),
        (_, Some("boolean")) => ["0", "1"].map(String::from).into(),
        (_, Some("integer" | "number")) => [least, least + 1.0, limit("maximum").unwrap_or(f64::MAX).min(4096.0)]
            .map(|number| number.to_string())
            .into(),
        _ => {
            let any = name.split_once('.').map(|(_, option)| format!("*.{option}")).unwrap_or_default();
            let samples = SAMPLES.iter().find(|(names, _)| names.split('|').any(|own| own == name || own == any));
            samples.unwrap_or_else(|| panic!("{name} has no samples")).1.split('|').map(String::from).collect()
        }
    };
    random.choice(choices).unwrap()
}

/// A NIC mostly has a bridge. The limits on a disk's speed are too many to have the usual chance.
fn options(random: &mut Rng, key: &str, format: &Value) -> String {
    let mut parts = Vec::new();
    for (option, field) in fields(format) {
        let odds = match option.as_str() {
            "bridge" => 95,
            _ if field["optional"] != 1 => 100,
            _ if field["default_key"] == 1 => 70,
            _ if option.contains("ps") => 2,
            _ => 25,
        };
        if random.u8(..100) < odds {
            let value = value(random, &format!("{key}.{option}"), field);
            let is_bare = field["default_key"] == 1 && random.u8(..4) > 0;
            parts.push(if is_bare { value } else { format!("{option}={value}") });
        }
    }
    random.shuffle(&mut parts);
    parts.join(",")
}
