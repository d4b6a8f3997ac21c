//! `ha`.

use serde::{Deserialize, Serialize};

use crate::proxmox::Ha;
use crate::resources::support::{Input, Number};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HaModel {
    max_restart: Number,
    max_relocate: Number,
}

impl HaModel {
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Ha> {
        let restart = input.at("max_restart").maybe_number(&self.max_restart, 0..=u32::MAX.into());
        let relocate = input.at("max_relocate").maybe_number(&self.max_relocate, 0..=u32::MAX.into());
        Some(Ha { max_restart: restart?.unwrap_or(1), max_relocate: relocate?.unwrap_or(1) })
    }
}

impl From<Ha> for HaModel {
    fn from(ha: Ha) -> Self {
        Self { max_restart: i64::from(ha.max_restart).into(), max_relocate: i64::from(ha.max_relocate).into() }
    }
}
