//! A user's working directory.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use talos_lab::{Lab, Options, Pve};
use tempfile::TempDir;

use super::{Run, Running};

const NOBODY: u32 = 65534;

/// Which real CLI runs the provider.
#[derive(Clone, Copy, Debug)]
pub enum Cli {
    Tofu,
    Terraform,
    /// The oldest releases that are supported.
    OldTofu,
    OldTerraform,
}

impl Cli {
    pub fn program(self) -> &'static str {
        match self {
            Self::Tofu => "tofu",
            Self::Terraform => "terraform",
            Self::OldTofu => "tofu-1.9",
            Self::OldTerraform => "terraform-1.5",
        }
    }
}

/// A working directory whose CLI finds the provider that was just built. When it is dropped, the lab must have seen no
/// violation, real programs must accept what was booted, and its requests are left for `make conformance`.
pub struct Project {
    cli: Cli,
    directory: TempDir,
    environment: BTreeMap<String, String>,
    lab: Option<(Lab, Pve)>,
    is_judged: bool,
}

impl Project {
    /// With no Proxmox behind it, and a factory URL at which nothing listens.
    pub fn offline(cli: Cli) -> Self {
        let mut project =
            Self { cli, directory: TempDir::new().unwrap(), environment: BTreeMap::new(), lab: None, is_judged: true };
        project.provide(&[]);
        project.set_env("PATH", std::env::var("PATH").unwrap());
        project.set_env("HOME", project.path("").display());
        project.set_env("TF_CLI_CONFIG_FILE", project.path("cli.tfrc").display());
        project.set_env("TALOS_IMAGE_FACTORY_URL", "http://127.0.0.1:1");
        project.set_env("CHECKPOINT_DISABLE", 1);
        project.set_env("TF_IN_AUTOMATION", 1);
        project.set_env("TALOS_SHORT_RSA_KEY", 1);
        project
    }

    /// With a default lab.
    pub fn new(cli: Cli) -> Self {
        Self::with(cli, Options::default())
    }

    pub fn with(cli: Cli, options: Options) -> Self {
        let (mut project, pve) = (Self::offline(cli), options.pve);
        let lab = Lab::start(options).unwrap();
        project.environment.extend(lab.env());
        project.lab = Some((lab, pve));
        project
    }

    /// Makes these `hashicorp` providers from `PATH` available beside ours, with no `init`.
    pub fn provide(&self, others: &[&str]) {
        let ours = ("talos-proxmox", "talos", PathBuf::from(super::PROVIDER));
        let others = others.iter().map(|name| ("hashicorp", *name, super::tool(&format!("terraform-provider-{name}"))));
        let mut overrides = String::new();
        for (namespace, name, program) in std::iter::once(ours).chain(others) {
            let directory = self.path("plugins").join(name);
            if std::fs::create_dir_all(&directory).is_ok() && directory.read_dir().unwrap().next().is_none() {
                std::os::unix::fs::symlink(program, directory.join(format!("terraform-provider-{name}"))).unwrap();
            }
            overrides += &format!("\"{namespace}/{name}\" = {directory:?}\n");
        }
        self.write("cli.tfrc", &format!("provider_installation {{\ndev_overrides {{\n{overrides}}}\n}}\n"));
    }

    /// Leaves out the checks at the end, which run a program for each node.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn unjudged(mut self) -> Self {
        self.is_judged = false;
        self
    }

    /// Lets the real `bpg/proxmox` reach the lab, and makes the factory know the image with a guest agent, as the public
    /// one does. Returns that image's id.
    pub fn set_up_for_bpg(&mut self) -> String {
        // It takes one endpoint, and trusts what Go trusts.
        self.set_env("PROXMOX_VE_ENDPOINT", self.lab().endpoints().remove(0));
        self.set_env("SSL_CERT_FILE", self.lab().ca_file().display());
        self.register_schematic("siderolabs/qemu-guest-agent")
    }

    /// Posts a schematic with these extensions to the lab's factory, and returns its id.
    pub fn register_schematic(&self, extensions: &str) -> String {
        let schematic = format!("customization: {{systemExtensions: {{officialExtensions: [{extensions}]}}}}");
        let url = format!("{}/schematics", self.lab().factory_url());
        let posted = self.tool("curl", &["--silent", "--fail", "--data-binary", &schematic, &url]);
        serde_json::from_str::<Value>(&posted.succeeds().stdout).unwrap()["id"].as_str().unwrap().to_owned()
    }

    /// Goes on with another CLI, as someone does who has one of another age.
    pub fn switch_to(&mut self, cli: Cli) {
        self.cli = cli;
    }

    pub fn lab(&self) -> &Lab {
        &self.lab.as_ref().expect("this project has no lab").0
    }

    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.environment.insert(name.to_owned(), value.to_string());
    }

    pub fn unset_env(&mut self, name: &str) {
        self.environment.remove(name);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Makes this the whole configuration, with our provider required.
    pub fn configure(&self, hcl: impl std::fmt::Display) -> &Self {
        let requirement = "terraform {\n  required_providers { talos = { source = \"talos-proxmox/talos\" } }\n}";
        self.write("main.tf", &format!("{requirement}\n{hcl}"));
        self
    }

    /// Makes a directory under `examples` the configuration.
    pub fn use_example(&self, name: &str) -> &Self {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
        Running::start(Command::new("cp").arg("-RL").arg(example.join(".")).arg(self.path(""))).wait().succeeds();
        self
    }

    /// Any program, in this directory and with only this project's environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().envs(&self.environment);
        command
    }

    /// The same for a witness, which does not run as root whoever runs the tests. It can then only read here.
    pub fn unprivileged(&self, program: &str) -> Command {
        let mut command = self.command(program);
        if self.directory.path().metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn tool(&self, program: &str, arguments: &[&str]) -> Run {
        Running::start(self.command(program).args(arguments)).wait()
    }

    /// Starts a command of the CLI, such as `["apply", "-auto-approve"]`.
    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(self.cli.program()).env("TF_CLI_ARGS", "-no-color").args(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        self.start(arguments).wait()
    }

    pub fn plan(&self) -> Run {
        self.run(&["plan"])
    }

    pub fn apply(&self) -> Run {
        self.run(&["apply", "-auto-approve"])
    }

    pub fn destroy(&self) -> Run {
        self.run(&["destroy", "-auto-approve"])
    }

    /// Applies with a `-replace` for each of these nodes.
    pub fn replace(&self, nodes: &[&str]) -> Run {
        let flags: Vec<String> = nodes.iter().map(|node| format!("-replace=talos_proxmox_node.{node}")).collect();
        self.run(&[vec!["apply", "-auto-approve"], flags.iter().map(String::as_str).collect()].concat())
    }

    /// Starts an apply, and signals it once a call that `rule` selects has been carried out.
    pub fn interrupt(&self, rule: talos_lab::Rule, signal: &str) -> Run {
        let held = self.lab().inject(rule.times(1), talos_lab::Effect::HoldReply);
        let apply = self.start(&["apply", "-auto-approve"]);
        assert!(held.wait_until_hit(std::time::Duration::from_secs(120)), "the call was never made");
        let run = apply.signal(signal);
        held.release();
        run
    }

    /// Applies, and checks that nothing is left to do.
    #[track_caller]
    pub fn converge(&self) -> Run {
        let applied = self.apply();
        applied.succeeds();
        self.assert_no_changes();
        applied
    }

    #[track_caller]
    pub fn assert_no_changes(&self) {
        self.run(&["plan", "-detailed-exitcode"]).succeeds().never_says("Warning: Node");
    }

    /// Checks that there are this many VMs with a disk each, these members of etcd, and no seed.
    #[track_caller]
    pub fn assert_whole(&self, vms: usize, members: &[&str]) {
        let lab = self.lab();
        assert_eq!((lab.vms().len(), lab.volumes().len()), (vms, vms));
        assert_eq!(lab.report().etcd_members, members);
        assert!(lab.files().iter().all(|file| !file.volid.contains("seed")), "{:?}", lab.files());
    }

    /// Destroys cluster `prod`, and checks that only the shared images remain.
    #[track_caller]
    pub fn tear_down(&mut self) {
        self.set_env("TALOS_ALLOW_DESTROY", "prod");
        self.destroy().succeeds();
        self.unset_env("TALOS_ALLOW_DESTROY");
        self.assert_nothing_left();
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let lab = self.lab();
        assert_eq!((lab.vms(), lab.volumes()), (vec![], vec![]));
        assert_eq!(lab.files().into_iter().find(|file| !file.volid.contains("nocloud-amd64")), None);
    }

    /// A root output, sensitive or not.
    pub fn output(&self, name: &str) -> Value {
        self.state()["outputs"][name]["value"].clone()
    }

    /// Saves a text output in a file of its name.
    pub fn output_file(&self, name: &str) -> String {
        self.write(name, self.output(name).as_str().unwrap()).display().to_string()
    }

    /// The state file; null if there is none.
    pub fn state(&self) -> Value {
        std::fs::read(self.path("terraform.tfstate"))
            .ok()
            .and_then(|state| serde_json::from_slice(&state).ok())
            .unwrap_or_default()
    }

    /// The stored instance of the resource with this name; null if there is none.
    pub fn instance(&self, name: &str) -> Value {
        let resources = self.state()["resources"].as_array().cloned().unwrap_or_default();
        resources
            .iter()
            .find(|resource| resource["name"] == name)
            .map(|resource| resource["instances"][0].clone())
            .unwrap_or_default()
    }

    /// Has `talosctl` judge every config that a Talos which it knows has booted, and `isoinfo` read every seed.
    fn judge_boots(&self, lab: &Lab) {
        let mut booted = lab.booted_configs();
        booted
            .retain(|each| ["v1.9.", "v1.10.", "v1.11.", "v1.12."].iter().any(|minor| each.version.starts_with(minor)));
        // Without the test's own environment, which may have been broken on purpose.
        let judge = |program: &str, arguments: &[&str]| {
            Running::start(Command::new(program).args(arguments).current_dir(self.path(""))).wait()
        };
        for config in booted.into_iter().map(|each| each.config).collect::<std::collections::BTreeSet<_>>() {
            self.write("booted.yaml", &config);
            judge("talosctl", &["validate", "--mode", "cloud", "--config", "booted.yaml"]).succeeds();
        }
        for seed in lab.uploads() {
            let Some(user_data) = seed.iso_file("user-data") else { continue };
            std::fs::write(self.path("uploaded.iso"), &seed.bytes).unwrap();
            assert!(judge("isoinfo", &["-i", "uploaded.iso", "-R", "-x", "/user-data"]).stdout == user_data);
        }
    }

    /// Where the requests of every test are left.
    pub fn request_log(pve: Pve) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("requests").join(format!("{pve:?}"))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let Some((lab, pve)) = self.lab.take().filter(|_| self.is_judged) else { return };
        if std::thread::panicking() {
            lab.vms().iter().for_each(|vm| eprintln!("console of {}: {:?}", vm.name, vm.console));
            return;
        }
        self.judge_boots(&lab);
        let log = Self::request_log(pve);
        std::fs::create_dir_all(&log).unwrap();
        std::fs::write(
            log.join(self.directory.path().file_name().unwrap()),
            serde_json::to_vec(&lab.requests()).unwrap(),
        )
        .unwrap();
        assert_eq!(lab.stop().violations, []);
    }
}
