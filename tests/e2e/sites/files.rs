//! Files as people save them, and images that come and go.

use serde_json::json;

use crate::driver::CLUSTER;
use crate::guests::configure;
use crate::guests::servers::qcow2;
use crate::harness::{Cli, Cluster, Project};
use crate::promises::{Scene, replacing};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl a@b";

#[test]
fn a_byte_order_mark_changes_nothing_and_other_encodings_are_named() {
    let mut project = Project::new(Cli::Tofu);
    let hcl = r#"
        resource "talos_nocloud_snippet" "seed" {
          host      = "pve1"
          name      = "seed"
          user_data = file("user-data")
        }
        resource "talos_proxmox_vm" "db" {
          name       = "db"
          host       = "pve1"
          started    = false
          cloud_init = { ssh_keys = [file("id.pub")] }
        }"#;
    project.write("user-data", "\u{feff}#cloud-config\r\nhostname: a\r\n");
    project.write("id.pub", &format!("\u{feff}{KEY}\r\n"));
    configure(&project, hcl).converge();
    assert_eq!(project.instance("seed")["attributes"]["seed"]["configures"], false);
    assert!(project.lab().uploads()[0].iso_file("user-data").unwrap().starts_with("#cloud-config"));
    assert!(project.lab().vm("db").unwrap().config["sshkeys"].starts_with("ssh%2Ded25519"));

    // With a byte-order mark, the CLI itself refuses UTF-16.
    let wide = |text: &str| String::from_iter(text.chars().flat_map(|letter| [letter, '\0']));
    project.write("user-data", &wide("#cloud-config\n"));
    project.write("id.pub", &wide(KEY));
    assert_eq!(project.plan().fails_with("UTF-16").text().matches("save it as UTF-8").count(), 2);

    let der = ["x509", "-in", &project.lab().ca_file().display().to_string(), "-outform", "der", "-out", "ca.cer"]
        .map(String::from);
    project.tool("openssl", &der.each_ref().map(String::as_str)).succeeds();
    project.set_env("PROXMOX_VE_CA_FILE", "ca.cer");
    configure(&project, "resource \"talos_proxmox_vm\" \"db\" {\nname = \"db\"\nhost = \"pve1\"\n}")
        .plan()
        .fails_with("DER certificate");

    let cluster = Cluster::of(0, 0).unbootstrapped().set("rollout", r#"{ snapshot_dir = "~/x" }"#);
    project.configure(cluster).run(&["validate"]).fails_with("pathexpand");
}

#[test]
fn an_image_that_was_built_here_is_uploaded_and_follows_its_file() {
    let project = Project::new(Cli::Tofu);
    let hcl = "resource \"talos_proxmox_image\" \"own\" {\nhost = \"pve2\"\nfile = \"own.qcow2\"\n}";
    configure(&project, hcl).apply().fails_with("own.qcow2");
    for image in [qcow2(), talos_lab::qcow2(1 << 30, b"newer")] {
        std::fs::write(project.path("own.qcow2"), &image).unwrap();
        project.converge();
        assert_eq!((project.lab().uploads().pop().unwrap().bytes == image, project.lab().files().len()), (true, 1));
    }
    project.destroy().succeeds();
    assert_eq!(project.lab().files(), []);
}

#[test]
fn a_factory_image_goes_with_the_last_node_that_is_as_it_was_made_from_it() {
    let mut scene = Scene::of(1, 1);
    let images = |scene: &Scene| Vec::from_iter(scene.lab.files().into_iter().map(|file| file.volid));
    let [first] = <[String; 1]>::try_from(images(&scene)).unwrap();
    // Someone has put the same file on another host, by hand.
    let url = format!(
        "{}/image/{}/v1.12.6/nocloud-amd64.qcow2",
        scene.lab.factory_url(),
        scene.lab.node("w-1").unwrap().schematic.unwrap()
    );
    scene.lab.put_file(
        "pve2",
        &first,
        &std::process::Command::new("curl").args(["-sf", "--noproxy", "*", &url]).output().unwrap().stdout,
    );
    scene.add("w-2").settles();

    scene.set("w-", "talos_version", json!("1.13.4")).settles();
    assert_eq!(images(&scene), [first.clone(), first.clone()]);
    scene.set("w-", "talos_version", json!(null)).set(CLUSTER, "talos_version", json!("1.13.4")).settles();
    assert_eq!(Vec::from_iter(scene.lab.files().into_iter().map(|file| file.host.unwrap())), ["pve2"]);

    let downloads = scene.succeeds(replacing(&["w-2"])).lab.report().downloads;
    assert_eq!(scene.succeeds(replacing(&["w-2"])).lab.report().downloads, downloads);
    scene.remove("w-2").settles();
    assert_eq!(images(&scene), [first]);
}
