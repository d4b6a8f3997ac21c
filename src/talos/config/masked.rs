//! A config in a form that may be shown.
//!
//! Terraform does not tell a provider which patch is sensitive, so no value of any patch is shown. What is shown is
//! what the same node would have without patches and without secrets.

use aws_lc_rs::hmac;

use super::document::Document;
use super::{ClusterSettings, Config, NodeSettings, arguments, owned};
use crate::talos::secrets::Secrets;
use crate::talos::yaml::{self, Node, Value};

impl Config {
    /// Its text, with a hash in the place of every secret and of every value of a patch but `true` and `false`. The hash
    /// shows that a value changes, and only who has the cluster's `secrets` could check a guess against it.
    pub fn masked(&self, cluster: &ClusterSettings, node: &NodeSettings, secrets: &Secrets) -> String {
        let mut plain = arguments::generate(cluster, node, &Secrets::placeholder(), self.release).ok();
        plain.iter_mut().for_each(|plain| drop(owned::enforce(plain, cluster, node)));
        let key = hmac::Key::new(hmac::HMAC_SHA256, secrets.parts().cluster_secret.as_bytes());
        let write = |document: &Document| {
            let same = plain.as_ref().and_then(|plain| {
                Some(plain.encode(plain.documents.get(plain.position(document.kind.name, document.name())?)?))
            });
            let (whole, mut root) = (self.encode(document), self.encode(document));
            mask(&mut root, same.as_ref(), &key);
            for name in ["apiVersion", "kind"] {
                whole.get(name).into_iter().for_each(|value| root.insert(name, value.clone()));
            }
            yaml::write(&root, self.release.dialect.style)
        };
        self.documents.iter().map(write).collect::<Vec<_>>().join("---\n")
    }
}

fn mask(node: &mut Node, plain: Option<&Node>, key: &hmac::Key) {
    if plain == Some(node) {
        return;
    }
    match &mut node.value {
        Value::Null | Value::Bool(_) => {}
        Value::Map(entries) => {
            entries.iter_mut().for_each(|entry| mask(&mut entry.node, plain.and_then(|it| it.get(&entry.key)), key));
        }
        Value::List(items) => {
            let items = items.iter_mut().enumerate();
            items.for_each(|(index, item)| mask(item, plain.and_then(|it| it.items().get(index)), key));
        }
        _ => {
            if let Some(text) = node.spelling().filter(|text| !text.is_empty()) {
                let hash = hmac::sign(key, text.as_bytes());
                node.value = Value::Text(format!("(masked {})", hex::encode(&hash.as_ref()[..4])));
            }
        }
    }
}
