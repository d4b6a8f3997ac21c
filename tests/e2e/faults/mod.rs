//! Whichever outside call fails, and however, two further applies leave the cluster as configured.
//! `docs/testing.md` gives the method.

mod access;
mod cli;
mod crash;
mod driver;
mod matrix;
mod trial;
mod wanted;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use talos_lab::{Api, Call, Fault, Lab};

use self::driver::new_driver;
use self::matrix::{Matrix, cases};
use self::trial::{Case, Phase, Way};
use self::wanted::Operation::*;
use self::wanted::{Operation, Shape, Wanted};
use crate::driver::{lab_options, watching};
use crate::harness::{Cli, Project};

/// What plans and applies, and keeps the state. The provider is killed once the `fatal` fault hits.
trait Runner {
    type Plan: PartialEq;
    type State;

    fn lab(&self) -> &Lab;

    /// `None` for an empty plan.
    fn plan(&mut self, wanted: &Wanted, fatal: Option<&Fault>) -> Result<Option<Self::Plan>, String>;

    fn apply(&mut self, wanted: &Wanted, plan: &Self::Plan, fatal: Option<&Fault>) -> Result<(), String>;
    /// A copy of the state, and the way back to one.
    fn save(&self) -> Self::State;
    fn restore(&mut self, state: Self::State);
    /// The attributes of `talos_kubernetes`, as a refresh gives them.
    fn exports(&mut self, wanted: &Wanted) -> Result<serde_json::Value, String>;
}

/// `FAULTS` is a regular expression that picks cases by name, `FAULTS_LABS` is the number of labs side by side, and
/// `FAULTS_ALONE` gives each case a run to itself.
#[test]
#[ignore = "`make faults` runs it"]
fn every_call_fails_in_every_way() {
    let filter = regex::Regex::new(&std::env::var("FAULTS").unwrap_or_default()).unwrap();
    let labs = std::env::var("FAULTS_LABS").map(|labs| labs.parse().unwrap());
    let labs = labs.unwrap_or_else(|_| 3 * std::thread::available_parallelism().unwrap().get());
    // A sole control plane can be neither replaced nor spared.
    let shapes: [(Shape, &[Operation], &[Operation]); 3] = [
        (
            Shape::USUAL,
            &[Create, Replace, Reinstall, Rotation, Move, KubernetesUpgrade, ApiServerEdit, TalosUpgrade],
            &[Evacuation, ScaleDown, Destroy],
        ),
        (Shape { is_placed: true, ..Shape::USUAL }, &[Create], &[]),
        (
            Shape { control_planes: 1, ..Shape::USUAL },
            &[Create, KubernetesUpgrade, ApiServerEdit, TalosUpgrade],
            &[Destroy],
        ),
    ];
    let matrices = shapes.map(|(shape, operations, endings)| {
        let mut all = cases(shape, operations);
        for &last in endings {
            all.extend(cases(shape, &[Create, last]).into_iter().filter(|case| case.operation == last));
        }
        all.retain(|case| filter.is_match(&format!("{shape} {case}")));
        let is_picked = !all.is_empty();
        let matrix = Matrix::new(shape, all, std::env::var_os("FAULTS_ALONE").is_none());
        std::thread::scope(|scope| (0..labs).for_each(|_| _ = scope.spawn(|| matrix.work(new_driver))));
        is_picked.then_some(matrix)
    });
    assert!(matrices.iter().any(Option::is_some), "FAULTS picks no case");
    matrices.into_iter().flatten().for_each(Matrix::conclude);
}

/// For each operation, takes one write that the driver has seen, by `FAULTS_SEED`, and fails it under a real CLI.
fn sample(cli: Cli, operations: &[Operation]) {
    let (all, seed) = (cases(Shape::USUAL, operations), std::env::var("FAULTS_SEED").unwrap_or_default());
    let drawn = operations.iter().filter_map(|operation| {
        // Where an evicted pod goes differs from run to run.
        let is_certain = |call: &Call| call.is_write() && !call.path.ends_with("/eviction");
        let writes = all.iter().filter(|case| case.operation == *operation && is_certain(&case.call));
        let lot = |name: String| BuildHasherDefault::<DefaultHasher>::default().hash_one((&seed, cli.program(), name));
        writes.min_by_key(|case| lot(case.to_string())).inspect(|case| eprintln!("{cli:?}: {case}")).cloned()
    });
    let matrix = Matrix::new(Shape::USUAL, drawn, false);
    matrix.work(|| Project::with(cli, lab_options()));
    matrix.conclude();
}

#[test]
fn a_sample_of_faults_is_mended_through_tofu() {
    sample(Cli::Tofu, &[Create, Replace, KubernetesUpgrade, ScaleDown]);
}

#[test]
fn a_sample_of_faults_is_mended_through_terraform() {
    sample(Cli::Terraform, &[Create, TalosUpgrade, Destroy]);
}

#[test]
fn a_replacement_does_not_inherit_the_cordon_of_a_node_that_was_left_behind() {
    let (method, path, about) = ("DELETE".into(), "/api/v1/nodes/cp-1".into(), Some("cp-1".into()));
    let call = Call { api: Api::Kubernetes, method, path, about, moment: 0 };
    let matrix =
        Matrix::new(Shape::USUAL, [Case { operation: Replace, phase: Phase::Apply, call, way: Way::Refused }], false);
    matrix.work(new_driver);
    matrix.conclude();
}
