//! The cases through the [driver](crate::driver).

use std::sync::Arc;

use talos_lab::{Fault, Lab};

use super::{Runner, Wanted};
use crate::driver::{Cut, Driver, Flags, Plan, lab_options};

/// With a lab of its own.
pub fn new_driver() -> Driver {
    Driver::new(Arc::new(Lab::start(lab_options()).unwrap()))
}

impl Runner for Driver {
    type Plan = Plan;
    type State = Driver;

    fn lab(&self) -> &Lab {
        &self.lab
    }

    fn plan(&mut self, wanted: &Wanted, fatal: Option<&Fault>) -> Result<Option<Plan>, String> {
        self.plan(&wanted.config(&self.lab), &Flags::default(), fatal.map(Cut::Kill))
    }

    fn save(&self) -> Driver {
        self.copy()
    }

    fn restore(&mut self, state: Driver) {
        *self = state;
    }

    fn exports(&mut self, wanted: &Wanted) -> Result<serde_json::Value, String> {
        self.refreshed(&wanted.config(&self.lab), crate::driver::KUBERNETES)
    }

    fn apply(&mut self, wanted: &Wanted, plan: &Plan, fatal: Option<&Fault>) -> Result<(), String> {
        self.apply(&wanted.config(&self.lab), plan, fatal.map(Cut::Kill))
    }
}
