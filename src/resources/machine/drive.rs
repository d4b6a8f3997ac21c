//! What Proxmox's cloud-init drive takes from a VM's other attributes.

use crate::lifecycle::spec::{Drive, SeedRef, ip_config};
use crate::nocloud::{Document, Interface};
use crate::resources::support::Input;

/// Adds what the drive takes from the VM's other attributes.
pub fn complete_drive(
    input: &mut Input<'_>,
    drive: &mut Drive,
    interfaces: &[Interface],
    seed: Option<&SeedRef>,
) -> Option<()> {
    let kind = |document| match document {
        Document::UserData => "user",
        Document::MetaData => "meta",
        Document::NetworkConfig => "network",
        Document::VendorData => "vendor",
    };
    let settings = &mut drive.settings;
    settings.snippets =
        seed.iter().flat_map(|seed| &seed.snippets).map(|(document, file)| (kind(*document), file.clone())).collect();
    let has_account = settings.user.is_some() || settings.password.is_some() || !settings.ssh_keys.is_empty();
    let detail = "sets an account, but the seed's `user_data` takes the place of the document that would carry \
                  it. Move the seed's text to `vendor_data`, or put the account into it";
    input.at("cloud_init").require(
        !has_account || !settings.snippets.contains_key("user"),
        "The account would not apply",
        detail,
    )?;
    if settings.snippets.contains_key("network") {
        let detail = "would go into the network-config that the seed replaces. Set `nameservers` on the seed instead";
        return input.at("cloud_init").at("nameservers").require(
            settings.nameservers.is_empty(),
            "The name servers would not apply",
            detail,
        );
    }
    settings.addresses = interfaces.iter().map(ip_config).collect();
    Some(())
}
