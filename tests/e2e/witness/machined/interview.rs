//! A control plane's way from maintenance mode to a running etcd, with the calls that the provider makes on it.

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use talos_provider::talos::api::{Applying, Dialer, Node, Reached};
use talos_provider::talos::credentials::ClientCredentials;

use super::subject::{Subject, credentials};

const NOT_YAML: &str = "machine: [";
const ONLY_HOSTNAME: &str = "apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: cp-1\n";

/// Each question with its answer.
pub fn conduct(subject: Subject) -> Vec<String> {
    in_maintenance(&subject);
    subject.wait_for_services(&["cri", "trustd"]);
    certificates(&subject);
    reads(&subject);
    refused_configs(&subject);
    applies(&subject);
    etcd(&subject);
    subject.into_answers()
}

/// Which of the configs is in effect, and which was saved during this boot.
fn configs(subject: &Subject, question: &str) {
    let name = |text: String| subject.configs.iter().find(|(_, each)| **each == text).map_or("other", |(name, _)| name);
    subject.ask(question, async |node| Ok((name(node.config().await?), node.saved_config().await?.map(name))));
}

fn with_two_hostnames(config: &str) -> String {
    config.replace("auto: \"off\"", "auto: stable")
}

fn in_maintenance(subject: &Subject) {
    subject.note("the disk", async || {
        let disks = Reached::Maintenance(subject.maintenance().await?).disks().await?;
        let disk = disks.into_iter().find(|disk| disk.dev_path == "/dev/sda");
        Ok(disk.map(|it| (it.size >> 30, it.pretty_size, it.sector_size, it.model, it.transport, it.sub_system)))
    });
    subject.note("verified TLS without a config", async || subject.dialer.connect(&subject.target()).await.map(drop));
    let first = &subject.configs["first"];
    for (question, config) in [
        ("a first config that is no YAML", NOT_YAML),
        ("a first config with a contradiction", &with_two_hostnames(first)),
        ("a first config", first),
    ] {
        subject.note(question, async || subject.maintenance().await?.configure(config).await);
    }
}

fn certificates(subject: &Subject) {
    let [own, other] = ["this", "other"].map(|name| credentials(&subject.project.output("clients")[name]));
    let stranger = ClientCredentials { ca_pem: own.ca_pem, ..other.clone() };
    for (question, credentials) in [("another cluster's CA", other), ("another cluster's certificate", stranger)] {
        let dialer = Dialer::with_credentials(&credentials).unwrap();
        subject.note(question, async || dialer.connect(&subject.target()).await?.version().await.map(drop));
    }
}

fn reads(subject: &Subject) {
    subject.ask("the version is 1.14.0", async |node| Ok(node.version().await?.to_string().contains("1.14.0")));
    subject.ask("the length of the boot id", async |node| Ok(node.boot_id().await?.len()));
    subject.ask("installed", async |node| node.is_installed().await);
    subject.ask("in a container", async |node| node.is_container().await);
    subject.ask("a control plane", async |node| node.is_control_plane().await);
    subject.ask("identity", async |node| {
        let it = node.identity().await?;
        Ok((it.hostname, it.domain, it.platform, it.uuid.map(|uuid| uuid.len()), it.secure_boot, it.system_disk))
    });
    subject.ask("schematic", async |node| Ok(node.schematic().await?.map(|id| id.to_string())));
    subject.ask("memory is 3 to 4 GiB", async |node| Ok((3 << 30..=4 << 30).contains(&node.memory().await?)));
    subject.ask("EPHEMERAL is 9 to 12 GiB", async |node| {
        Ok(node.ephemeral_size().await?.map(|size| (9 << 30..12 << 30).contains(&size)))
    });
    subject.ask("the CNI is left out", async |node| node.leaves_out_cni().await);
    subject.ask("control planes without discovery", async |node| node.discovered_control_planes().await);
    subject.ask("workloads among the manifests", async |node| {
        let objects: Vec<_> = node.manifests().await?.into_iter().flat_map(|manifest| manifest.objects).collect();
        let workloads = objects.iter().filter(|object| object["apiVersion"] == "apps/v1");
        let mut names: Vec<_> = workloads.filter_map(|it| it["metadata"]["name"].as_str().map(str::to_owned)).collect();
        names.sort();
        Ok(names)
    });
    subject.ask("the stage before bootstrap", async |node| node.stage().await);
    subject.ask("an API server before bootstrap", async |node| node.has_static_pod("kube-apiserver").await);
    subject
        .ask("a kubeconfig before bootstrap", async |node| node.kubeconfig().await.map(|it| (it.cluster, it.server)));
    configs(subject, "the active and the saved config at first");
}

fn refused_configs(subject: &Subject) {
    let first = &subject.configs["first"];
    for (question, config) in [
        ("no text", String::new()),
        ("no YAML", NOT_YAML.to_owned()),
        ("no v1alpha1", ONLY_HOSTNAME.to_owned()),
        ("an unknown kind", format!("{first}---\napiVersion: v1alpha1\nkind: Other\n")),
        ("a document twice", format!("{first}---\n{ONLY_HOSTNAME}")),
        ("a contradiction", with_two_hostnames(first)),
        ("an old kubelet", first.replace("kubelet:v1.34.3", "kubelet:v1.20.0")),
    ] {
        subject.ask(&format!("applying {question}"), async |node| node.apply(&config, Applying::Now).await);
    }
    configs(subject, "the configs after refusals");
}

fn applies(subject: &Subject) {
    for name in ["live", "boot"] {
        let needs_reboot = async |node: &Node| node.needs_reboot_for(&subject.configs[name]).await;
        subject.ask(&format!("a dry run of {name} asks for a reboot"), needs_reboot);
    }
    configs(subject, "the configs after dry runs");
    for (name, when) in
        [("boot", Applying::AtBoot), ("live", Applying::Now), ("boot", Applying::ByReboot), ("boot", Applying::Now)]
    {
        subject.ask(&format!("applying {name} {when:?}"), async |node| node.apply(&subject.configs[name], when).await);
        configs(subject, "the configs after that");
    }
}

fn etcd(subject: &Subject) {
    subject.wait_until("etcd looks for a cluster", async |node| {
        Ok(node.services().await?.iter().any(|service| service.id == "etcd" && service.state == "Preparing"))
    });
    subject.ask("etcd data before bootstrap", async |node| node.has_etcd_data().await);
    // A slow node refuses for as long as one of its services has missed a health check.
    subject.ask_until_ready("bootstrap", async |node| node.bootstrap().await);
    subject.wait_for_services(&["etcd"]);
    subject.ask("etcd data", async |node| node.has_etcd_data().await);
    subject.ask("a leader", async |node| node.etcd_status().await.map(|status| status.has_leader));
    subject.ask("a second bootstrap", async |node| node.bootstrap().await);
    subject.ask("members", async |node| {
        let members = node.etcd_members().await?.into_iter();
        Ok(Vec::from_iter(members.map(|each| (each.hostname, each.addresses.len(), each.is_learner))))
    });
    subject.ask("a kubeconfig", async |node| node.kubeconfig().await.map(|it| (it.cluster, it.server)));
    subject.ask("a snapshot ends in its hash", async |node| {
        let snapshot = node.etcd_snapshot().await?;
        let (database, hash) = snapshot.split_at(snapshot.len() - SHA256_OUTPUT_LEN);
        Ok(digest(&SHA256, database).as_ref() == hash)
    });
    subject.ask("removing no member", async |node| node.remove_etcd_member(1).await);
    subject.ask("the only member leaves", async |node| node.leave_etcd().await);
}
