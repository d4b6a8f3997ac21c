//! One operation with calls that fail, and the applies that have to mend it.

use std::fmt;
use std::time::{Duration, Instant};

use talos_lab::{Api, Call, Effect, Fault, Lab, Rule};

use super::{Operation, Runner, Wanted};
use crate::harness::end_leases;

const FURTHER_APPLIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Plan,
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// With an error that promises nothing about a second try.
    Refused,
    ReplyLost,
    /// Once the call has been carried out.
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub operation: Operation,
    pub phase: Phase,
    pub call: Call,
    pub way: Way,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} {} {:?}", self.operation, self.phase, self.call, self.way)
    }
}

impl Case {
    /// Whether one run can carry both. A kill and a refused write always have a run to themselves, and a node never
    /// meets two faults between one write and the next.
    pub fn goes_with(&self, other: &Self) -> bool {
        let is_sociable =
            |case: &Self| case.way == Way::ReplyLost || (case.way == Way::Refused && !case.call.is_write());
        let (own, its) = (&self.call, &other.call);
        let is_apart = own.about != its.about || (own.moment != its.moment && !own.is_write() && !its.is_write());
        (self.operation, self.phase, self.way) == (other.operation, other.phase, other.way)
            && is_sociable(self)
            && is_sociable(other)
            && is_apart
    }

    fn inject(&self, lab: &Lab) -> Fault {
        const GRPC_UNKNOWN: u16 = 2;
        let effect = match self.way {
            Way::Refused => Effect::refuse(if self.call.api == Api::Talos { GRPC_UNKNOWN } else { 500 }, "injected"),
            Way::ReplyLost => Effect::DropReply,
            Way::Killed => Effect::HoldReply,
        };
        lab.inject(Rule::call(&self.call), effect)
    }
}

/// What a run that ended well has taken.
#[derive(Clone, Copy, Debug)]
pub struct Mending {
    pub further_applies: usize,
    pub imported: bool,
}

/// One operation on one lab.
pub struct Trial<'a, R: Runner> {
    runner: &'a mut R,
    /// What is wanted once the operation has begun.
    pub wanted: Wanted,
    operation: Operation,
    pub is_begun: bool,
    /// Every call of the last plan and apply before any mending.
    pub calls: Vec<(Phase, Call)>,
    /// The cases of the last run whose call was made.
    pub hits: Vec<Case>,
    faultless_plan: Option<R::Plan>,
    /// The errors so far, for the report of a failure.
    log: Vec<String>,
}

impl<'a, R: Runner> Trial<'a, R> {
    pub fn new(runner: &'a mut R, before: &Wanted, operation: Operation) -> Self {
        let mut wanted = before.clone();
        wanted.edit(operation);
        if operation >= Operation::TalosUpgrade || operation == Operation::Rotation {
            runner.lab().add_pod(&format!("{operation:?}").to_lowercase(), "w-2");
        }
        Self {
            runner,
            wanted,
            operation,
            is_begun: false,
            calls: Vec::new(),
            hits: Vec::new(),
            faultless_plan: None,
            log: Vec::new(),
        }
    }

    /// Plans and applies. A plan that its faults stop or leave as it was has shown all that there is to show, so the
    /// operation is then not begun, and the next run can have it.
    pub fn run(&mut self, cases: &[Case]) -> Result<Mending, String> {
        (self.calls, self.hits) = Default::default();
        let is_in_plan = cases.iter().any(|case| case.phase == Phase::Plan);
        if is_in_plan && self.faultless_plan.is_none() {
            self.faultless_plan = self.runner.plan(&self.wanted, None)?;
        }
        let plan = self.phase(Phase::Plan, cases, |runner, wanted, fatal| runner.plan(wanted, fatal));
        if let Some((_, write)) = self.calls.iter().find(|(_, call)| call.is_write()) {
            return Err(format!("the plan made the call {write}"));
        }
        if is_in_plan && plan.as_ref().ok().is_none_or(|plan| *plan == self.faultless_plan) {
            return Ok(Mending { further_applies: usize::from(plan.is_err()), imported: false });
        }
        self.is_begun = true;
        if let Some(plan) = plan? {
            let operation = self.operation;
            let apply = |runner: &mut R, wanted: &Wanted, plan: &R::Plan, fatal: Option<&Fault>| {
                let before = (operation.loses_state() && fatal.is_some()).then(|| runner.save());
                runner
                    .apply(wanted, plan, fatal)
                    .inspect_err(|_| before.into_iter().for_each(|state| runner.restore(state)))
            };
            let applied = self.phase(Phase::Apply, cases, |runner, wanted, fatal| {
                apply(runner, wanted, &plan, fatal)?;
                let second = if operation.takes_two_applies() { runner.plan(wanted, fatal)? } else { None };
                second.map_or(Ok(()), |plan| apply(runner, wanted, &plan, fatal))
            });
            self.note(applied);
            if operation.takes_two_applies() {
                super::access::check(&self.runner.exports(&self.wanted)?)?;
            }
        }
        let allowed = if self.hits.is_empty() { 0 } else { FURTHER_APPLIES };
        let further_applies = self.mend(allowed).map_err(|why| format!("{why}\n{}", self.log.join("\n")))?;
        Ok(Mending { further_applies, imported: !self.wanted.imports.is_empty() })
    }

    fn phase<T>(&mut self, phase: Phase, cases: &[Case], work: impl FnOnce(&mut R, &Wanted, Option<&Fault>) -> T) -> T {
        let lab = self.runner.lab();
        lab.take_calls();
        let faults =
            Vec::from_iter(cases.iter().filter(|case| case.phase == phase).map(|case| (case, case.inject(lab))));
        let fatal = faults.iter().find(|(case, _)| case.way == Way::Killed).map(|(_, fault)| fault);
        let result = work(self.runner, &self.wanted, fatal);
        let lab = self.runner.lab();
        lab.clear_faults();
        self.calls.extend(lab.take_calls().into_iter().map(|call| (phase, call)));
        self.hits.extend(faults.iter().filter(|(_, fault)| fault.hits() > 0).map(|(case, _)| (*case).clone()));
        if fatal.is_some() {
            end_leases(lab);
        }
        result
    }

    fn note(&mut self, applied: Result<(), String>) {
        if let Err(error) = &applied {
            self.wanted.heed(error);
        }
        self.log.push(format!("apply {}: {}", self.log.len(), applied.err().as_deref().unwrap_or("done")));
    }

    /// Applies until the plan is empty, checks the cluster, and returns the number of applies.
    fn mend(&mut self, allowed: usize) -> Result<usize, String> {
        for applies in 0..=allowed {
            match self.runner.plan(&self.wanted, None) {
                _ if self.log.iter().any(|error| error.contains("bug in")) => return Err("a bug showed".into()),
                Ok(None) => return self.settles().map(|()| applies),
                Ok(Some(plan)) if applies < allowed => {
                    let applied = self.runner.apply(&self.wanted, &plan, None);
                    self.note(applied);
                }
                Ok(Some(_)) => {}
                Err(error) => self.note(Err(error)),
            }
        }
        Err(format!("the plan is not empty after {allowed} further applies"))
    }

    /// An apply does not wait for kubelets to register.
    fn settles(&self) -> Result<(), String> {
        let start = Instant::now();
        loop {
            match self.wanted.check(self.runner.lab()) {
                Err(_) if start.elapsed().as_secs() < 5 => std::thread::sleep(Duration::from_millis(50)),
                verdict => return verdict,
            }
        }
    }
}
