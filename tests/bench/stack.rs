//! One cluster, built either by this provider or by the two peers, with every provider process under a meter.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use talos_lab::Options;

use crate::harness::{Cli, PROVIDER, Project, Run, tool};

/// The programs of `bpg/proxmox` and `siderolabs/talos`, if `PEERS` names their folder.
pub fn peers() -> Option<[PathBuf; 2]> {
    let folder = std::env::var("PEERS").ok().filter(|folder| !folder.is_empty())?;
    Some(["proxmox", "talos"].map(|name| Path::new(&folder).join(format!("terraform-provider-{name}"))))
}

/// Measures this provider, and then the peers if there are any.
pub fn compare<T>(measure: impl Fn(Builder) -> T) -> (T, Option<T>) {
    (measure(Builder::Ours), peers().map(|_| measure(Builder::Peers)))
}

/// The same several times over, so that both sides meet the same state of the machine.
pub fn interleaved<T>(runs: usize, measure: impl Fn(Builder) -> T) -> (Vec<T>, Option<Vec<T>>) {
    let (ours, peers): (Vec<_>, Vec<_>) = (0..runs).map(|_| compare(&measure)).unzip();
    (ours, peers.into_iter().collect())
}

/// The median of one figure of each side's runs.
pub fn medians<T>((ours, peers): &(Vec<T>, Option<Vec<T>>), pick: impl Fn(&T) -> f64) -> (f64, Option<f64>) {
    let of = |runs: &Vec<T>| {
        let figures = Vec::from_iter(runs.iter().map(&pick));
        eprintln!("  runs: {figures:.2?}");
        crate::median(figures)
    };
    (of(ours), peers.as_ref().map(of))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Builder {
    Ours,
    Peers,
}

/// What the providers' processes took during one command of the CLI.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// User and system time of all of them, in seconds.
    pub cpu: f64,
    /// The peak resident size of each provider's largest process, added up, in MiB.
    pub memory: f64,
}

pub struct Stack {
    pub project: Project,
    meters: Vec<PathBuf>,
    nodes: usize,
}

impl Stack {
    /// Three control planes and some workers, as `examples/migration` describes them to each builder.
    pub fn new(builder: Builder, workers: usize, options: Options) -> Self {
        let mut project = Project::with(Cli::Tofu, options).unjudged();
        project.set_env("TF_VAR_workers", workers);
        project.set_env("TF_VAR_image_factory_url", project.lab().factory_url());
        let providers = if let Some([proxmox, talos]) = peers().filter(|_| builder == Builder::Peers) {
            project.use_example("migration/before");
            project.set_up_for_bpg();
            vec![("bpg/proxmox", proxmox), ("siderolabs/talos", talos)]
        } else {
            project.use_example("migration/step-two");
            std::fs::remove_file(project.path("moves.tf")).unwrap();
            project.write(
                "providers.tf",
                "terraform {\n required_providers { talos = { source = \"talos-proxmox/talos\" } }\n}",
            );
            vec![("talos-proxmox/talos", PROVIDER.into())]
        };
        let (mut overrides, mut meters) = (String::new(), Vec::new());
        for (source, program) in providers {
            let (folder, meter) = (project.path("metered").join(source), project.path(&source.replace('/', "-")));
            let script = format!("#!/bin/sh\nexec {:?} -a -o {meter:?} -f '%U %S %M' {program:?}\n", tool("time"));
            let name = format!("metered/{source}/{}", program.file_name().unwrap().display());
            std::fs::set_permissions(project.write(&name, &script), PermissionsExt::from_mode(0o755)).unwrap();
            overrides += &format!("{source:?} = {folder:?}\n");
            meters.push(meter);
        }
        project.write("cli.tfrc", &format!("provider_installation {{\ndev_overrides {{\n{overrides}}}\n}}\n"));
        Self { project, meters, nodes: 3 + workers }
    }

    /// Applies, and waits until etcd has its members and every Node has registered, which the peers do not wait for.
    pub fn build(&self) -> Cost {
        let (lab, (_, cost)) = (self.project.lab(), self.run(&["apply", "-auto-approve"]));
        let is_whole = || lab.etcd_voters() == 3 && lab.kubernetes_nodes().len() == self.nodes;
        crate::harness::eventually("the cluster is whole", is_whole);
        cost
    }

    /// Rolls a new Talos through this provider's cluster, four workers at a time.
    pub fn upgrade(&mut self, flags: &[&str]) {
        let rollout = "resource \"talos_proxmox_cluster\" \"prod\" {\n rollout = { max_unavailable_workers = 4 }\n}";
        self.project.write("rollout_override.tf", rollout);
        self.project.set_env("TF_VAR_talos_version", "v1.13.4");
        self.run(&[&["apply", "-auto-approve"], flags].concat());
        let (lab, report) = (self.project.lab(), self.project.lab().report());
        assert_eq!((report.reboots.len(), report.max_control_planes_down, report.violations), (self.nodes, 1, vec![]));
        assert!(lab.max_workers_down() <= 4);
    }

    /// A plan, which has to be empty.
    pub fn plan(&self) -> (Run, Cost) {
        self.run(&["plan", "-detailed-exitcode"])
    }

    fn run(&self, arguments: &[&str]) -> (Run, Cost) {
        self.meters.iter().for_each(|meter| std::fs::write(meter, "").unwrap());
        let run = self.project.start(arguments).wait_patiently();
        run.succeeds();
        let mut cost = Cost::default();
        for meter in &self.meters {
            let text = std::fs::read_to_string(meter).unwrap();
            let numbers = |line: &str| line.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>().ok();
            let processes: Vec<Vec<f64>> = text.lines().filter_map(numbers).collect();
            cost.cpu += processes.iter().map(|process| process[0] + process[1]).sum::<f64>();
            cost.memory += processes.iter().map(|process| process[2] / 1024.0).reduce(f64::max).unwrap();
        }
        (run, cost)
    }
}
