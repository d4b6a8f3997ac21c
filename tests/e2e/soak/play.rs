//! One story on one lab.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use talos_lab::{Effect, Lab, Options, PciMapping};

use super::edits::{self, Edit};
use super::judge::{self, Before, Breach, Data, expect};
use super::story::{Apply, Ending, Step, Story};
use super::{advice, hand, truth};
use crate::driver::{Config, Cut, Driver, Flags, Plan, lab_options};
use crate::harness::end_leases;

/// How many applies may succeed without emptying the plan, and how many errors may give advice.
const APPLIES: usize = 2;
const ERRORS: usize = 8;
/// What a call that was cut off has set off is over by then.
const AFTERMATH: Duration = Duration::from_millis(600);

pub fn new_lab(options: Options) -> Arc<Lab> {
    let pci_mappings = vec![PciMapping::new("gpu", &["pve1", "pve2", "pve3"].repeat(8))];
    let lab = Lab::start(Options { pools: vec!["team".into()], pci_mappings, ..options }).unwrap();
    lab.grant("Sys.Modify");
    Arc::new(lab)
}

/// The first promise that the story breaks, with what its applies said.
pub fn play(story: &Story) -> Result<(), Breach> {
    let mut stage = Stage::new(&story.nodes(), lab_options());
    stage.run(story).map_err(|Breach { kind, detail }| Breach { kind, detail: detail + &stage.log })
}

/// The configuration as it is written, and the same without its typos.
#[derive(Clone)]
pub struct Drafts {
    pub written: Config,
    pub meant: Config,
}

pub struct Stage {
    pub lab: Arc<Lab>,
    pub driver: Driver,
    pub drafts: Drafts,
    /// As of the last apply but one, and of the last.
    earlier: [Drafts; 2],
    settled: Config,
    data: Data,
    pub log: String,
}

impl Stage {
    /// With these nodes in its configuration, and nothing built.
    pub fn new(nodes: &[String], options: Options) -> Self {
        let lab = new_lab(options);
        let config = edits::first(&lab, nodes);
        let (driver, drafts) = (Driver::new(lab.clone()), Drafts { written: config.clone(), meant: config.clone() });
        let (earlier, (data, log)) = ([drafts.clone(), drafts.clone()], Default::default());
        Self { lab, driver, earlier, drafts, settled: config, data, log }
    }

    /// Builds the cluster, and gives each worker a pod.
    pub fn build(&mut self) -> Result<(), Breach> {
        self.settle()?;
        for worker in self.settled.nodes.keys().filter(|name| name.starts_with('w')) {
            self.lab.add_pod(&format!("pod-of-{worker}"), worker);
        }
        self.log.clear();
        Ok(())
    }

    fn run(&mut self, story: &Story) -> Result<(), Breach> {
        self.build()?;
        story.steps.iter().try_for_each(|step| self.step(step))?;
        self.settle()
    }

    pub fn step(&mut self, step: &Step) -> Result<(), Breach> {
        match step {
            Step::Edit(edit) => self.edit(edit),
            Step::TakeBack => self.drafts = self.earlier[0].clone(),
            Step::ByHand(hand) => hand.carry_out(&self.lab),
            Step::Untaint => self.driver.untaint(),
            Step::Apply(apply) => drop(self.try_out(apply)?),
            Step::Race(sides) => self.race(sides)?,
            Step::Settle => self.settle()?,
        }
        Ok(())
    }

    fn edit(&mut self, edit: &Edit) {
        edit.apply(&self.lab, &mut self.drafts.written);
        if !matches!(edit, Edit::Typo(_)) {
            edit.apply(&self.lab, &mut self.drafts.meant);
        }
    }

    /// An apply whose edits can be taken back.
    pub fn try_out(&mut self, apply: &Apply) -> Result<Result<bool, String>, Breach> {
        self.earlier = [self.earlier[1].clone(), self.drafts.clone()];
        self.apply(apply)
    }

    /// Plans and applies. The inner result is the CLI's, with whether the plan was empty.
    fn apply(&mut self, Apply { flags, meanwhile, cut }: &Apply) -> Result<Result<bool, String>, Breach> {
        let (lab, config) = (self.lab.clone(), self.drafts.written.clone());
        let plan = match self.driver.plan(&config, flags, None) {
            Ok(Some(plan)) => plan,
            other => return self.note(&[], other.map(|_| true)),
        };
        meanwhile.iter().for_each(|hand| hand.carry_out(&lab));
        let before = Before::now(&lab);
        let fault = cut.map(|(ending, moment)| (ending, lab.inject(moment.rule(), Effect::HoldReply)));
        let cut = fault
            .as_ref()
            .map(|(ending, fault)| if *ending == Ending::Kill { Cut::Kill(fault) } else { Cut::CtrlC(fault) });
        let applied = self.driver.apply(&config, &plan, cut);
        if applied.is_err() {
            lab.clear_faults();
            std::thread::sleep(AFTERMATH);
            end_leases(&lab);
        }
        fault.iter().for_each(|(_, fault)| fault.release());
        let applied = self.note(&[&plan], applied.map(|()| false))?;
        self.judge(&before, &[&plan]).map(|()| applied)
    }

    fn race(&mut self, sides: &[(Option<Edit>, Flags); 2]) -> Result<(), Breach> {
        let mut planned = Vec::new();
        for (edit, flags) in sides {
            let (mut driver, mut config) = (self.driver.copy(), self.drafts.written.clone());
            edit.iter().for_each(|edit| edit.apply(&self.lab, &mut config));
            match driver.plan(&config, flags, None) {
                Ok(Some(plan)) => planned.push((driver, config, plan)),
                other => drop(self.note(&[], other)?),
            }
        }
        sides.iter().flat_map(|(edit, _)| edit).for_each(|edit| self.edit(edit));
        let before = Before::now(&self.lab);
        let results: Vec<_> = std::thread::scope(|scope| {
            let applies =
                planned.iter_mut().map(|(driver, config, plan)| scope.spawn(|| driver.apply(config, plan, None)));
            Vec::from_iter(applies).into_iter().map(|apply| apply.join().unwrap()).collect()
        });
        std::thread::sleep(AFTERMATH);
        end_leases(&self.lab);
        for ((.., plan), applied) in planned.iter().zip(results) {
            drop(self.note(&[plan], applied)?);
        }
        self.judge(&before, &Vec::from_iter(planned.iter().map(|(.., plan)| plan)))?;
        planned.into_iter().take(1).for_each(|(driver, ..)| self.driver = driver);
        Ok(())
    }

    fn note<T>(&mut self, plans: &[&Plan], result: Result<T, String>) -> Result<Result<T, String>, Breach> {
        for (name, change) in plans.iter().flat_map(|plan| &plan.changes) {
            if change.destroys() || !change.words().is_empty() {
                let destroys = if change.destroys() { "destroy " } else { "" };
                writeln!(self.log, "  | {name}: {destroys}{}", change.words()).unwrap();
            }
        }
        let outcome = result.as_ref().err().map_or("done", String::as_str);
        writeln!(self.log, "  > {}", outcome.replace("\n\n", " ").replace('\n', "\n  > ")).unwrap();
        judge::error(outcome).map(|()| result)
    }

    fn judge(&mut self, before: &Before, plans: &[&Plan]) -> Result<(), Breach> {
        before.judge(&self.lab, plans)?;
        self.data.judge(&self.lab, &self.drafts.written)
    }

    fn settle(&mut self) -> Result<(), Breach> {
        hand::let_pass(&self.lab);
        self.drafts.written = self.drafts.meant.clone();
        let (mut applies, mut errors) = (0, 0);
        loop {
            let outcome = self.apply(&Apply::default())?;
            let stray = self.driver.warnings.iter().find(|warning| warning.contains("was left unfinished"));
            match outcome.and_then(|is_empty| stray.filter(|_| is_empty).cloned().map_or(Ok(is_empty), Err)) {
                Ok(true) => break,
                Ok(false) => {
                    applies += 1;
                    expect(applies <= APPLIES, "the plan never empties", applies)?;
                }
                Err(error) => {
                    (applies, errors) = (0, errors + 1);
                    let goes_on =
                        advice::follow(&self.lab, &error, &mut self.drafts.written, &self.settled) && errors <= ERRORS;
                    expect(goes_on, &format!("no advice works for: {}", advice::summary(&error)), errors)?;
                }
            }
        }
        // An apply does not wait for kubelets to register.
        let (start, config) = (Instant::now(), &mut self.drafts.written);
        while let Err(breach) = truth::check(&self.lab, config) {
            if start.elapsed().as_secs() >= 5 {
                return Err(breach);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        (config.imports, config.allow_destroy) = Default::default();
        self.data.write(&self.lab, config);
        (self.settled, self.drafts.meant) = (config.clone(), config.clone());
        self.earlier = [self.drafts.clone(), self.drafts.clone()];
        Ok(())
    }
}
