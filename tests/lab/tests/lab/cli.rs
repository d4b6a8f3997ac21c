//! The `talos-lab` command.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;

fn lab(flags: &[&str], script: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_talos-lab"));
    command
        .args(flags)
        .args(["--", "sh", "-c", script])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

#[test]
fn the_command_reaches_the_lab_and_decides_the_exit_status() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"curl -sS --noproxy '*' --cacert "$PROXMOX_VE_CA_FILE" \
        -H "Authorization: PVEAPIToken=$PROXMOX_VE_API_TOKEN" "$PROXMOX_VE_ENDPOINT/api2/json/version"; exit 3"#;
    let output = lab(&["--hosts", "1", "--pve", "8", "--report", "report.json"], script)
        .current_dir(&directory)
        .output()
        .unwrap();
    let version: Value = serde_json::from_slice(&output.stdout).unwrap();
    let report: Value = serde_json::from_slice(&std::fs::read(directory.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(
        (output.status.code(), &version["data"]["release"], &report["proxmox_calls"]),
        (Some(3), &"8.4".into(), &1.into())
    );
}

#[test]
fn a_violation_is_exit_status_70() {
    // Two VMs from one cloud-init address.
    let script = r#"
        post() { path=$1; shift; curl -fsS --noproxy '*' --cacert "$PROXMOX_VE_CA_FILE" \
            -H "Authorization: PVEAPIToken=$PROXMOX_VE_API_TOKEN" \
            "$PROXMOX_VE_ENDPOINT/api2/json/nodes/pve1/$path" "$@"; }
        empty=376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
        post storage/local/download-url -d content=import -d filename=a.raw \
            -d "url=$TALOS_IMAGE_FACTORY_URL/image/$empty/v1.12.6/nocloud-amd64.raw"
        for id in 100 101; do
            until post qemu -d vmid=$id -d start=1 -d cpu=host -d net0=virtio -d ide2=local-lvm:cloudinit \
                --data-urlencode virtio0=local-lvm:0,import-from=local:import/a.raw \
                --data-urlencode "ipconfig0=ip=${TF_VAR_subnet%.*}.9/20"; do sleep 0.1; done
        done
        for _ in $(seq 300); do grep -q both report.json && break; sleep 0.1; done"#;
    let directory = tempfile::tempdir().unwrap();
    let output = lab(&["--hosts", "1", "--report", "report.json"], script).current_dir(&directory).output().unwrap();
    assert_eq!(output.status.code(), Some(70));
    assert!(String::from_utf8_lossy(&output.stderr).contains("violation: VMs 100 and 101 both had the address"));
}

#[test]
fn termination_is_passed_on() {
    let mut lab = lab(&[], "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done").spawn().unwrap();
    BufReader::new(lab.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    Command::new("sh").args(["-c", &format!("kill {}", lab.id())]).status().unwrap();
    assert_eq!(lab.wait().unwrap().code(), Some(9));
}

#[test]
fn bad_usage_runs_nothing() {
    let output = lab(&["--pve", "7"], "echo ran").output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(64), 0));
}

/// Runs a script in a lab with this site file. It can `get` a path of Proxmox's API from the first host.
fn on_site(site: &[u8], script: &str) -> (Option<i32>, String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("site.yaml"), site).unwrap();
    let get = r#"get() { curl -sS --noproxy '*' --cacert "$PROXMOX_VE_CA_FILE" \
        -H "Authorization: PVEAPIToken=$PROXMOX_VE_API_TOKEN" "${PROXMOX_VE_ENDPOINT%%,*}/api2/json/$1"; }"#;
    let output = lab(&["--site", "site.yaml"], &format!("{get}\n{script}")).current_dir(&directory).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_site_file_shapes_the_lab_however_it_was_saved() {
    let site = "\u{feff}pve: 8\r\nhosts:\r\n- {name: nuc-a, memory_gib: 16, bridges: [vmbr7]}\r\n- {name: nuc-b}\r\n\
        storages: [{name: ceph, type: rbd}]\r\npci_mappings: {gpu: [nuc-b]}\r\n\
        privileges: [Sys.Audit, Datastore.Audit, Mapping.Audit, SDN.Use]\r\n";
    let script = "for path in version nodes nodes/nuc-a/storage nodes/nuc-a/network cluster/mapping/pci access/permissions; do get $path; done";
    let (code, said) = on_site(site.as_bytes(), script);
    assert_eq!(code, Some(0), "{said}");
    for part in ["\"8.4\"", "\"maxmem\":17179869184", "\"type\":\"rbd\"", "vmbr7", "node=nuc-b", "Mapping.Audit"] {
        assert!(said.contains(part), "no {part} in {said}");
    }
    assert!(!["local-lvm", "VM.Allocate", "pve1"].iter().any(|part| said.contains(part)), "{said}");
}

#[test]
fn a_fault_in_a_site_file_is_named_and_runs_nothing() {
    let long = vec![b'#'; 2 << 20];
    let faults: [(&[u8], &str); 10] = [
        (b"host: []", "unknown field `host`"),
        (b"pve: 7", "`pve` is 7"),
        (b"hosts: [{name: a/b}]", "`hosts` has \"a/b\""),
        (b"hosts: [{name: a}, {name: a}]", "twice"),
        (b"storages: [{name: tank, type: zfspool, content: [iso]}]", "`storages.tank.content` has \"iso\""),
        (b"storages: [{name: tank, type: dir, hosts: [pve9]}]", "the hosts are pve1, pve2, pve3"),
        (b"pci_mappings: {gpu: [nuc]}", "`pci_mappings.gpu` has \"nuc\""),
        (b"privileges: [VM.Monitor]", "no such privilege"),
        (b"\xff\xfep\0v\0e\0", "UTF-8"),
        (&long, "1 MiB"),
    ];
    for (site, cause) in faults {
        let (code, said) = on_site(site, "echo it ran");
        assert!(code == Some(65) && said.contains(cause) && !said.contains("it ran"), "{code:?}: {said}");
    }
}

#[test]
fn a_command_loses_a_host_and_gets_it_back() {
    let script = "talos-lab --do lose-host pve2; get nodes | grep -c offline; talos-lab --do restore-host pve2; \
        get nodes | grep -c offline; talos-lab --do lose-host pve9; echo $?; talos-lab --do break-node w-1 moody";
    let (code, said) = on_site(b"", script);
    assert!(said.starts_with("1\n0\n1\ntalos-lab: no host is called pve9\ntalos-lab: \"moody\" is no fault"), "{said}");
    assert_eq!(code, Some(1));
    let outside = Command::new(env!("CARGO_BIN_EXE_talos-lab")).args(["--do", "mend"]).env_clear().output().unwrap();
    assert!(String::from_utf8_lossy(&outside.stderr).contains("only inside a lab"));
}
