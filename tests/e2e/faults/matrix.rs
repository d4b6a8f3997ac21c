//! Every call of every operation, failed in every way, on many labs side by side.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::driver::new_driver;
use super::trial::{Case, Mending, Trial, Way};
use super::wanted::Shape;
use super::{Operation, Runner, Wanted};

/// Which node goes first differs from run to run, and with it a few of the calls.
const TRIES: usize = 3;

/// Runs the operations without a fault, and lists the cases that their calls give.
pub fn cases(shape: Shape, operations: &[Operation]) -> Vec<Case> {
    let (mut driver, mut wanted, mut cases) = (new_driver(), Wanted::new(shape), Vec::new());
    for &operation in operations {
        let mut trial = Trial::new(&mut driver, &wanted, operation);
        trial.run(&[]).unwrap_or_else(|why| panic!("{operation:?} without a fault: {why}"));
        // A read changes nothing, so a kill leaves the same at each read between two writes. The last stands for all.
        let mut last_reads = BTreeMap::new();
        for (phase, call) in trial.calls {
            let case = |way| Case { operation, phase, call: call.clone(), way };
            cases.extend([Way::Refused, Way::ReplyLost].map(case));
            if call.is_write() {
                cases.push(case(Way::Killed));
            } else {
                last_reads
                    .insert((phase, call.about.clone(), call.about.as_ref().map(|_| call.moment)), case(Way::Killed));
            }
        }
        cases.extend(last_reads.into_values());
        wanted = trial.wanted;
    }
    cases
}

struct Run {
    operation: Operation,
    /// How many cases it has carried.
    hits: usize,
    verdict: Result<Mending, String>,
}

/// The cases that are left, each with its tries so far, and what has become of the others.
#[derive(Default)]
pub struct Matrix {
    shape: Shape,
    /// Whether a run carries as many cases as go together.
    shares_runs: bool,
    left: Mutex<Vec<(Case, usize)>>,
    runs: Mutex<Vec<Run>>,
    unreached: Mutex<Vec<Case>>,
}

impl Matrix {
    pub fn new(shape: Shape, cases: impl IntoIterator<Item = Case>, shares_runs: bool) -> Self {
        let mut left = Vec::from_iter(cases.into_iter().map(|case| (case, 0)));
        fastrand::Rng::with_seed(0).shuffle(&mut left);
        Self { shape, shares_runs, left: Mutex::new(left), ..Self::default() }
    }

    /// Takes one new lab after another through the operations, until no case is left.
    pub fn work<R: Runner>(&self, new: impl Fn() -> R) {
        while !self.left.lock().unwrap().is_empty() {
            self.pass(&mut new());
        }
    }

    /// Each operation starts from what the one before has left, which saves building a cluster for it.
    fn pass(&self, runner: &mut impl Runner) {
        let mut wanted = Wanted::new(self.shape);
        for operation in Operation::ALL {
            let mut batch = self.take(operation);
            if batch.is_empty() && operation != Operation::Create {
                continue;
            }
            let mut trial = Trial::new(runner, &wanted, operation);
            while !batch.is_empty() {
                let verdict = trial.run(&Vec::from_iter(batch.iter().map(|(case, _)| case.clone())));
                let has_failed = verdict.is_err();
                self.record(batch, &trial.hits, Run { operation, hits: trial.hits.len(), verdict });
                if has_failed {
                    return;
                }
                batch = if trial.is_begun { Vec::new() } else { self.take(operation) };
            }
            if operation == Operation::Create && !trial.is_begun {
                trial.run(&[]).unwrap_or_else(|why| panic!("Create without a fault: {why}"));
            }
            if trial.is_begun {
                wanted = trial.wanted;
            }
            if wanted.nodes.len() < self.shape.control_planes + 2 {
                return;
            }
        }
    }

    fn take(&self, operation: Operation) -> Vec<(Case, usize)> {
        let mut batch = Vec::<(Case, usize)>::new();
        self.left.lock().unwrap().retain(|(case, tries)| {
            let fits =
                case.operation == operation && batch.iter().all(|(other, _)| self.shares_runs && other.goes_with(case));
            batch.extend(fits.then(|| (case.clone(), *tries)));
            !fits
        });
        batch
    }

    fn record(&self, batch: Vec<(Case, usize)>, hits: &[Case], run: Run) {
        if let Err(why) = &run.verdict {
            let names: String = hits.iter().map(|case| format!("\n  {case}")).collect();
            eprintln!("FAILED: {:?}{names}\n    {}", run.operation, why.replace('\n', "\n    "));
        }
        // A case is not to blame for a run that another has ended early.
        let is_try = hits.is_empty() || run.verdict.as_ref().is_ok_and(|mending| mending.further_applies == 0);
        for (case, tries) in batch.into_iter().filter(|(case, _)| !hits.contains(case)) {
            match tries + usize::from(is_try) {
                TRIES => self.unreached.lock().unwrap().push(case),
                tries => self.left.lock().unwrap().push((case, tries)),
            }
        }
        let mut runs = self.runs.lock().unwrap();
        runs.push(run);
        if runs.len().is_multiple_of(100) {
            eprintln!("{} runs done, {} cases left", runs.len(), self.left.lock().unwrap().len());
        }
    }

    /// Prints the counts, and fails if a run has, or if more than a few calls never came.
    pub fn conclude(self) {
        let (runs, unreached) = (self.runs.into_inner().unwrap(), self.unreached.into_inner().unwrap());
        unreached.iter().for_each(|case| eprintln!("not reached: {case}"));
        let row = |name: &str, operations: &[Operation]| {
            let runs = || runs.iter().filter(|run| operations.contains(&run.operation));
            let mendings = || runs().filter(|run| run.hits > 0).filter_map(|run| run.verdict.as_ref().ok());
            let taking = |applies| mendings().filter(|mending| mending.further_applies == applies).count();
            let counts = [
                runs().map(|run| run.hits).sum(),
                unreached.iter().filter(|case| operations.contains(&case.operation)).count(),
                taking(0),
                taking(1),
                taking(2),
                mendings().filter(|mending| mending.imported).count(),
                runs().filter(|run| run.verdict.is_err()).count(),
            ];
            eprintln!("| {name} | {} |", counts.map(|count| count.to_string()).join(" | "));
            counts
        };
        eprintln!("A cluster of {}:", self.shape);
        eprintln!(
            "| Operation | Cases run | Not reached | Runs that needed no further apply | One | Two | With `import` | Failed |"
        );
        let played = Operation::ALL.into_iter().filter(|operation| runs.iter().any(|run| run.operation == *operation));
        played.for_each(|operation| _ = row(&format!("{operation:?}"), &[operation]));
        let [cases, unreached, .., failed] = row("All", &Operation::ALL);
        assert!(
            cases > 0 && failed == 0 && unreached <= cases / 20,
            "{failed} runs failed, and {unreached} cases were not reached"
        );
    }
}
