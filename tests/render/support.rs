//! Sample settings, and the real tools.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use talos_provider::talos::config::{
    self, ClusterSettings, Cni, Config, Generator, LinkRef, NodeSettings, Problem, Release, Rendered, Role,
};
use talos_provider::talos::secrets::Secrets;
use talos_provider::talos::version::{Contract, TalosVersion};
use tempfile::TempDir;

pub const ENDPOINT: &str = "https://192.0.2.1:6443";
pub const KUBERNETES: &str = "1.34.3";
pub const INSTALLER: &str = "example.test/installer:v1";

/// Shared, because finding an RSA key takes a second.
pub static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::generate().unwrap());

pub fn minor(minor: u64) -> Contract {
    Contract::new(1, minor)
}

pub fn release(number: u64) -> &'static Release {
    Release::nearest(minor(number))
}

/// The exact Talos whose verdicts we compare with: that of `talosctl`, or that of the stored outputs.
pub fn reference_version(release: &Release) -> TalosVersion {
    match release.contract.numbers() {
        (1, 13) => "1.13.9",
        (1, 14) => "1.14.0-rc.1",
        _ => "1.12.6",
    }
    .parse()
    .unwrap()
}

/// A cluster with one node, both as plain as can be.
#[derive(Clone)]
pub struct Sample {
    pub cluster: ClusterSettings,
    pub node: NodeSettings,
}

impl Sample {
    /// Talos `1.number`, on its own contract.
    pub fn new(number: u64, role: Role) -> Self {
        let cluster = ClusterSettings {
            issuer: None,
            name: "prod".into(),
            endpoint: ENDPOINT.parse().unwrap(),
            contract: minor(number),
            kubernetes_version: "1.32.4".parse().unwrap(),
            vip: None,
            cni: Cni::Flannel,
            kube_proxy: true,
            pod_subnets: Vec::new(),
            service_subnets: Vec::new(),
            dns_domain: "cluster.local".into(),
            cert_sans: Vec::new(),
            schedule_on_control_planes: false,
        };
        let node = NodeSettings {
            former_vips: Vec::new(),
            role,
            talos_version: format!("1.{number}.6").parse().unwrap(),
            hostname: "node-1".into(),
            install_disk: "/dev/vda".into(),
            installer_image: INSTALLER.into(),
            kernel_args: Vec::new(),
            links: Vec::new(),
            primary_link: LinkRef::Mac("02:00:00:00:00:01".into()),
            advertised_subnets: Vec::new(),
            nameservers: Vec::new(),
            search_domains: Vec::new(),
            labels: BTreeMap::new(),
            taints: BTreeMap::new(),
        };
        Self { cluster, node }
    }

    pub fn render(&self, patches: &[&str]) -> Result<Rendered, Vec<Problem>> {
        config::render(&self.cluster, &self.node, &SECRETS, patches)
    }

    pub fn text(&self, patches: &[&str]) -> String {
        self.render(patches).unwrap().text().to_owned()
    }

    /// The one error that these patches must cause.
    #[track_caller]
    pub fn error(&self, patches: &[&str]) -> Problem {
        let mut errors = self.render(patches).unwrap_err();
        assert_eq!(errors.len(), 1, "{errors:#?}");
        errors.remove(0)
    }
}

/// What we make of the options that [`Talosctl::generate`] gives to `talosctl`.
pub fn generate(release: &'static Release, contract: Contract, role: Role, secrets: &Secrets) -> Config {
    let defaults = Generator::new(contract, role, "c", ENDPOINT, KUBERNETES, secrets);
    Generator { install_disk: "/dev/sda", install_image: INSTALLER, ..defaults }.generate(release).unwrap()
}

/// A scratch folder in which to run the real tools.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Runs a command line without quoting. Returns its output, or else its complaint.
    pub fn run(&self, line: &str) -> Result<String, String> {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap();
        let output = (Command::new(program).args(words).current_dir(&self.0).env("HOME", self.0.path()).output())
            .unwrap_or_else(|error| panic!("running {program}: {error}; `make test` puts it on PATH"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

/// The real `talosctl`, offline, with one bundle of secrets.
pub struct Talosctl(pub Scratch);

impl Talosctl {
    pub fn new(secrets: &Secrets) -> Self {
        let scratch = Scratch::new();
        scratch.write("secrets.yaml", &secrets.to_yaml());
        Self(scratch)
    }

    pub fn generate(&self, contract: Contract, role: Role, patches: &[&str]) -> Result<String, String> {
        let flag = if role == Role::Worker { "--config-patch-worker" } else { "--config-patch-control-plane" };
        let mut line = format!(
            "talosctl gen config c {ENDPOINT} --with-secrets secrets.yaml --with-docs=false --with-examples=false \
             --talos-version v{contract} --kubernetes-version {KUBERNETES} --install-image {INSTALLER} \
             -t {role} -o out.yaml --force"
        );
        for (index, patch) in patches.iter().enumerate() {
            self.0.write(&format!("patch-{index}.yaml"), patch);
            line += &format!(" {flag} @patch-{index}.yaml");
        }
        self.0.run(&line).map(|_| self.0.read("out.yaml"))
    }

    pub fn validate(&self, config: &str, mode: &str) -> Result<(), String> {
        self.0.write("config.yaml", config);
        self.0.run(&format!("talosctl validate -m {mode} -c config.yaml")).map(drop)
    }
}

/// The first line in which two texts differ, for a failure message that can be read.
pub fn first_difference(ours: &str, theirs: &str) -> Option<String> {
    let (ours, theirs): (Vec<_>, Vec<_>) = (ours.split('\n').collect(), theirs.split('\n').collect());
    let line = (0..ours.len().max(theirs.len())).find(|&line| ours.get(line) != theirs.get(line))?;
    Some(format!("line {}: ours {:?}, Talos's {:?}", line + 1, ours.get(line), theirs.get(line)))
}
