//! A seed as a user gives it: any of its documents.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};

use super::{PLACEHOLDER, Seed, meta_data};
use crate::keyword::keywords;

keywords! {
    /// One of a seed's documents, by the name of its attribute.
    pub enum Document {
        UserData = "user_data",
        MetaData = "meta_data",
        NetworkConfig = "network_config",
        VendorData = "vendor_data",
    }
}

impl Document {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::UserData, Self::MetaData, Self::NetworkConfig, Self::VendorData];
}

/// The documents that were given.
#[derive(Clone, Default, PartialEq)]
pub struct Documents(BTreeMap<Document, String>);

impl Documents {
    /// These and one more, if there is one. Blank user-data would stall Talos for ever, and becomes the placeholder.
    /// Behind a byte-order mark, neither Talos nor cloud-init would see `#cloud-config`.
    #[must_use]
    pub fn with(mut self, document: Document, text: Option<String>) -> Self {
        let text = text.map(|text| text.trim_start_matches('\u{feff}').to_owned());
        let stalls = |text: &str| document == Document::UserData && text.trim().is_empty();
        self.0.extend(text.map(|text| (document, if stalls(&text) { PLACEHOLDER.to_owned() } else { text })));
        self
    }

    /// Each with its text.
    pub fn iter(&self) -> impl Iterator<Item = (Document, &str)> {
        self.0.iter().map(|(document, text)| (*document, text.as_str()))
    }

    /// One's text.
    pub fn get(&self, document: Document) -> Option<&str> {
        self.0.get(&document).map(String::as_str)
    }

    /// Equal exactly for equal documents. States hold it, so it never changes between releases.
    pub fn hash(&self) -> String {
        let mut hash = Context::new(&SHA256);
        for (document, text) in self.iter() {
            hash.update(format!("{document} {}\n{text}", text.len()).as_bytes());
        }
        hex::encode(hash.finish())
    }

    /// These with generated meta-data. cloud-init acts again only on a new instance id, so that follows `revision`.
    #[must_use]
    pub fn named(self, hostname: Option<&str>, revision: &str) -> Self {
        let id = format!("iid-{}", revision.get(..16).unwrap_or(revision));
        let text = hostname.map_or_else(|| format!("instance-id: {id}\n"), |hostname| meta_data(hostname, &id));
        self.with(Document::MetaData, Some(text))
    }

    /// A whole seed: cloud-init refuses one that lacks user-data or meta-data.
    pub fn to_seed(&self) -> Seed {
        let text = |document| self.get(document).map(str::to_owned);
        Seed {
            user_data: text(Document::UserData).unwrap_or_else(|| PLACEHOLDER.to_owned()),
            meta_data: text(Document::MetaData).unwrap_or_else(|| "{}\n".to_owned()),
            network_config: text(Document::NetworkConfig),
            vendor_data: text(Document::VendorData),
        }
    }
}
