//! Getting an image's kernel arguments past GRUB.
//!
//! An installer builds GRUB's command line from its defaults and `extraKernelArgs`, and passes over that of its own image.
//! From Talos 1.12 `grubUseUKICmdline` turns that around, and with the install document of 1.14 it always is so.

use serde_json::json;

use super::Config;
use super::document::LEGACY;
use crate::talos::yaml::{Node, Value};

const EXTRA: &str = "machine.install.extraKernelArgs";
const FROM_IMAGE: &str = "machine.install.grubUseUKICmdline";

impl Config {
    /// Has an installer give the kernel the `arguments` of its image, beside any that patches have set.
    pub(super) fn pass_on(&mut self, arguments: &[String]) {
        if arguments.is_empty() || self.boots_as_its_image_says() {
            return;
        }
        let mut all = self.extra_arguments();
        if all.is_empty() && self.find(LEGACY, FROM_IMAGE).is_none() && self.release.since(12) {
            return self.set(LEGACY, FROM_IMAGE, Value::Bool(true));
        }
        all.extend(Vec::from_iter(arguments.iter().filter(|argument| !all.contains(argument)).cloned()));
        self.set(LEGACY, EXTRA, json!(all));
    }

    /// This config as it has to be while an installer runs, if that is to give the kernel what `wanted` and the `arguments`
    /// of its image call for; `None` if it will do as it is. An installer reads the config in effect, and no staged one.
    pub fn for_installer(&self, wanted: &Self, arguments: &[String]) -> Option<Self> {
        let (is_from_image, extra) = match wanted.boots_as_its_image_says() {
            true if !self.release.since(12) => (false, arguments.to_vec()),
            is_from_image => (is_from_image, wanted.extra_arguments()),
        };
        let fits = (self.boots_as_its_image_says(), self.extra_arguments()) == (is_from_image, extra.clone());
        let mut config = self.find(LEGACY, "machine.install").filter(|_| !fits).map(|_| self.clone())?;
        config.set(LEGACY, EXTRA, json!(extra));
        if self.release.since(12) {
            config.set(LEGACY, FROM_IMAGE, Value::Bool(is_from_image));
        }
        Some(config)
    }

    fn boots_as_its_image_says(&self) -> bool {
        self.root("UnattendedInstallConfig").is_some()
            || self.find(LEGACY, FROM_IMAGE).is_some_and(|flag| flag.value == Value::Bool(true))
    }

    fn extra_arguments(&self) -> Vec<String> {
        let items = self.find(LEGACY, EXTRA).into_iter().flat_map(Node::items);
        items.filter_map(Node::as_str).map(str::to_owned).collect()
    }
}
