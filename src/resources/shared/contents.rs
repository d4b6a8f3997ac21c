//! `extensions` and `kernel_args`, which a node and an image both turn into a schematic.

use std::collections::BTreeSet;

use crate::resources::support::{Input, Texts, syntax};
use crate::talos::factory::SchematicId;
use crate::talos::schematic::Schematic;

/// What goes into an image.
pub struct Contents {
    /// Sorted, since their order would change the schematic's id and nothing else.
    pub extensions: BTreeSet<String>,
    pub kernel_args: Vec<String>,
    is_stated: bool,
}

impl Contents {
    pub fn parse(input: &mut Input<'_>, extensions: &Texts, kernel_args: &Texts) -> Option<Self> {
        let extensions = input.at("extensions").each_with(extensions, syntax::extension);
        let kernel_args = input.at("kernel_args").each_checked(kernel_args, syntax::line)?;
        let extensions = BTreeSet::from_iter(extensions?);
        Some(Self { is_stated: !(extensions.is_empty() && kernel_args.is_empty()), extensions, kernel_args })
    }

    pub fn id(&self) -> SchematicId {
        (&Schematic::new(self.extensions.iter().cloned().collect(), self.kernel_args.clone())).into()
    }

    /// The extensions of an image with this schematic; `Some(None)` if that is another, and known only by its id.
    pub fn extensions_of(&self, input: &mut Input<'_>, schematic: &SchematicId) -> Option<Option<Vec<String>>> {
        let is_ours = self.id() == *schematic;
        let detail =
            "stands for the whole image, so `extensions` and `kernel_args` would do nothing; keep one or the other";
        input.at("schematic_id").require(is_ours || !self.is_stated, "Conflicting image", detail)?;
        Some(is_ours.then(|| self.extensions.iter().cloned().collect()))
    }
}
