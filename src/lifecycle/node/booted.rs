//! What a node's image asks of a boot, and its firmware or its boot loader can pass over without a word.

use crate::lifecycle::error::{Finding, Subject, listed};
use crate::lifecycle::spec::NodeSpec;
use crate::talos::api::{Node, TalosError};

impl NodeSpec {
    /// An error for each such thing that this boot lacks. A node that asks for none is not called.
    pub(super) async fn check_boot(&self, api: &Node) -> Result<Vec<Finding>, TalosError> {
        let (hostname, image, mut findings) = (&self.hostname, &self.image, Vec::new());
        if image.build.secure_boot && !api.boots_securely().await? {
            let detail = format!(
                "The firmware of {hostname} has no keys, and would boot anything. Before Talos 1.14 only the ISO enrols \
                 them: `-replace` the node, with `install` left out."
            );
            findings.push(Finding::error(Subject::Setting("secure_boot"), "Secure Boot is not enforced", detail));
        }
        let line = if image.kernel_args.is_empty() { String::new() } else { api.command_line().await? };
        if let missing @ [_, ..] = &missing_arguments(&image.kernel_args, &line)[..] {
            let detail = format!(
                "{hostname} has booted without: {}. They get there with each installation: make sure that \
                 `installer_image` has them and that no patch sets `grubUseUKICmdline: false`, then upgrade or `-replace` \
                 the node.",
                listed(missing)
            );
            findings.push(Finding::error(
                Subject::Setting("kernel_args"),
                "Kernel arguments are not in effect",
                detail,
            ));
        }
        Ok(findings)
    }
}

/// Their names, since a value can be secret. `-NAME` takes away those before it.
fn missing_arguments<'a>(arguments: &'a [String], line: &str) -> Vec<&'a str> {
    let name = |word: &'a str| word.split('=').next().unwrap_or(word);
    let mut wanted = Vec::<&str>::new();
    for word in arguments.iter().flat_map(|argument| argument.split_whitespace()) {
        match word.strip_prefix('-') {
            Some(removed) => wanted.retain(|earlier| name(earlier) != name(removed)),
            None => wanted.push(word),
        }
    }
    wanted.into_iter().filter(|word| line.split_whitespace().all(|found| found != *word)).map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_missing_unless_it_is_there_whole_or_was_taken_back() {
        let arguments = ["quiet", "console=tty1", "-console", "mitigations=off", "a=1 b=2"].map(String::from);
        assert_eq!(
            missing_arguments(&arguments, "talos.platform=nocloud quiet mitigations=auto a=1"),
            ["mitigations", "b"]
        );
    }
}
