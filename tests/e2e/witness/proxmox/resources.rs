//! Bridges, images and seeds: each is made, edited, imported and destroyed.

use aws_lc_rs::digest::{SHA256, digest};

use super::host::{NAME, shell};
use super::site::Site;
use crate::guests::servers::{Web, qcow2};
use crate::guests::{assert_holds, configure};

fn resource(kind: &str, name: &str, arguments: &str) -> String {
    format!("resource {kind:?} {name:?} {{\nhost = {NAME:?}\n{}\n}}\n", arguments.replace(" | ", "\n"))
}

/// Forgets a resource, imports it again, and has the result plan empty.
#[track_caller]
fn import_again(site: &Site, hcl: &str, address: &str, id: &str) {
    configure(&site.project, hcl).run(&["state", "rm", address]).succeeds();
    configure(&site.project, &format!("{hcl}import {{\nto = {address}\nid = {id:?}\n}}\n")).converge();
}

#[test]
#[ignore = "make witness"]
fn bridges() {
    let mut site = Site::real();
    let bridge = |arguments: &str| resource("talos_proxmox_bridge", "a", &format!(r#"name = "vmbr1" | {arguments}"#));
    let others = resource("talos_proxmox_bridge", "more", r#"count = 3 | name = "lan${count.index}""#);
    let first = r#"ports = ["eno2"] | address = "198.51.100.2/24" | mtu = 1400 | comment = "a&b=c; Größe 日本 ""#;
    configure(&site.project, &(bridge(first) + &others)).plan().fails_with("lacks Sys.Modify on /nodes/pve1");
    site.grant("Sys.Modify");
    site.root.run(&format!("POST /nodes/{NAME}/network"), &[("iface", "theirs"), ("type", "bridge")]);
    site.project.apply().fails_with("staged and not applied").says("theirs");
    site.root.run(&format!("DELETE /nodes/{NAME}/network"), &[]);

    let in_effect = || shell("sed -n '/^iface vmbr1 /,/^$/p' /etc/network/interfaces");
    site.project.converge();
    assert_holds(&in_effect(), &["address 198.51.100.2/24", "bridge-ports eno2", "mtu 1400", "#a&b=c; Größe 日本"]);
    assert_eq!(site.bridges(), ["lan0", "lan1", "lan2", "vmbr0", "vmbr1"]);

    let second =
        bridge(r#"ports = ["eno3", "eno2"] | address = "203.0.113.2/25" | vlan_aware = true | comment = "x # y""#);
    configure(&site.project, &second).converge();
    assert_holds(
        &in_effect(),
        &["address 203.0.113.2/25", "bridge-ports eno2 eno3", "bridge-vlan-aware yes", "#x # y"],
    );
    assert!(!in_effect().contains("mtu"), "{}", in_effect());
    import_again(&site, &second, "talos_proxmox_bridge.a", "pve1/vmbr1");

    let routed = bridge(r#"address = "203.0.113.2/25" | gateway = "203.0.113.1""#);
    configure(&site.project, &routed).apply().fails_with("Default gateway already exists");
    configure(&site.project, &bridge("")).converge();
    assert_holds(&in_effect(), &["inet manual", "bridge-ports none"]);
    assert!(!["address", "vlan-aware", "#"].iter().any(|part| in_effect().contains(part)), "{}", in_effect());
    site.tear_down("");
    assert_eq!(site.bridges(), ["vmbr0"]);
}

#[test]
#[ignore = "make witness"]
fn images() {
    let mut site = Site::real();
    let sha256 = |bytes: &[u8]| hex::encode(digest(&SHA256, bytes));
    let (mut hcl, mut servers) = (String::new(), Vec::new());
    std::fs::write(site.project.path("disk"), qcow2()).unwrap();
    // Proxmox unpacks an ISO itself, except from xz. The provider unpacks the rest, and uploads it.
    for (program, suffix) in [("cat", ""), ("gzip", ".gz"), ("zstd", ".zst"), ("bzip2", ".bz2"), ("xz", ".xz")] {
        site.project.tool("sh", &["-c", &format!("{program} < disk > packed")]).succeeds();
        let packed = std::fs::read(site.project.path("packed")).unwrap();
        let checksum = sha256(&packed);
        let web = Web::serve(packed);
        for extension in ["qcow2", "iso"] {
            let arguments = format!(
                r#"url = "{}/a.{extension}{suffix}" | checksum = "{checksum}" | file_name = "{program}.{extension}""#,
                web.url
            );
            hcl += &resource("talos_proxmox_image", &format!("{program}-{extension}"), &arguments);
        }
        servers.push(web);
    }
    hcl += &resource("talos_proxmox_image", "talos", r#"talos_version = "1.13.4" | extensions = ["iscsi-tools"]"#);
    configure(&site.project, &hcl).converge();
    let sums = shell("cd /var/lib/vz && sha256sum template/iso/*.iso import/*.qcow2");
    assert_eq!((sums.matches(&sha256(&qcow2())).count(), site.volumes().len()), (10, 11), "{sums}");
    assert!(servers.iter().all(|web| web.hits() == 2));

    let wrong = format!(r#"url = "{}/b.qcow2" | checksum = "{}""#, servers[0].url, "0".repeat(64));
    let no_image = format!(r#"url = "{}/c.qcow2""#, servers[1].url);
    let bad = resource("talos_proxmox_image", "wrong", &wrong) + &resource("talos_proxmox_image", "packed", &no_image);
    configure(&site.project, &(hcl.clone() + &bad)).apply().fails_with("checksum mismatch").says("qcow2");
    assert_eq!(site.volumes().len(), 11);

    shell("rm /var/lib/vz/import/xz.qcow2");
    configure(&site.project, &hcl).converge().says("1 added");
    import_again(&site, &hcl, "talos_proxmox_image.cat-iso", "pve1/local:iso/cat.iso");
    site.project.destroy().succeeds();
    assert_eq!(site.volumes(), ["local:iso/cat.iso"], "an imported file stays");
    shell("rm /var/lib/vz/template/iso/cat.iso");
    site.tear_down("");
}

#[test]
#[ignore = "make witness"]
fn seeds() {
    let (mut site, web) = (Site::real(), Web::serve(qcow2()));
    site.allow_ssh();
    let hcl = |word: &str| {
        let mut hcl = resource("talos_proxmox_image", "cloud", &format!(r#"url = "{}/a.qcow2""#, web.url));
        for delivery in ["iso", "snippets"] {
            let seed = format!(
                r##"name = {delivery:?} | delivery = {delivery:?} | hostname = {word:?} | user_data = "#cloud-config\n# {word} é\n""##
            );
            let vm = format!(
                "name = {delivery:?} | image = talos_proxmox_image.cloud.file_id | nocloud = talos_nocloud_snippet.{delivery}.seed"
            );
            hcl += &(resource("talos_nocloud_snippet", delivery, &seed) + &resource("talos_proxmox_vm", delivery, &vm));
        }
        hcl
    };
    for word in ["one", "two"] {
        configure(&site.project, &hcl(word)).converge();
        for name in ["iso", "snippets"] {
            let seed = site.project.lab().seed(name).unwrap();
            assert_eq!(seed["user-data"], format!("#cloud-config\n# {word} é\n"));
            assert_holds(&seed["meta-data"], &[word]);
        }
    }
    shell("rm /var/lib/vz/template/iso/nocloud-iso.iso /var/lib/vz/snippets/*user_data*");
    site.project.converge().says("was changed or deleted");
    import_again(&site, &hcl("two"), "talos_nocloud_snippet.iso", "pve1/local/iso");
    site.tear_down("");
}
