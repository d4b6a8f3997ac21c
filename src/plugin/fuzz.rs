//! Every type is handed values of its own schema that are null, unknown, damaged or out of range anywhere. The provider
//! is never configured and no value is a certificate, so nothing is dialled.

use std::collections::BTreeMap;

use fastrand::Rng;
use rmpv::Value as Wire;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeConstraint, AttributeType};

use super::codec::object_type;
use super::proto::{ChangeRequest, DynamicValue};
use crate::fuzz::{cases, damage};

/// A value that gets past the first checks, by the end of its attribute's name.
const LIKELY: [(&str, &str); 24] = [
    ("kubernetes_version", "1.34.3"),
    ("version", "1.12.6"),
    ("contract", "1.12"),
    ("role", "controlplane"),
    ("machine_type", "worker"),
    ("endpoint", "https://127.0.0.1:1"),
    ("address", "127.0.0.11/24"),
    ("address6", "::2/64"),
    ("gateway", "127.0.0.1"),
    ("vip", "127.0.0.10"),
    ("node", "127.0.0.1:1"),
    ("nameservers", "127.0.0.53"),
    ("pod_subnets", "10.244.0.0/16"),
    ("service_subnets", "10.96.0.0/12"),
    ("patches", "machine: {sysctls: {a: b}}"),
    ("mac", "02:00:00:00:00:01"),
    ("bus", "scsi"),
    ("cni", "none"),
    ("image", "local:import/a.qcow2"),
    ("url", "http://127.0.0.1:1/a.raw.xz"),
    ("taints", "a:NoSchedule"),
    ("selector", "disk.size > 10u * GB"),
    ("timeout", "1m"),
    ("network_config", "{version: 2, ethernets: {eth0: {addresses: [127.0.0.2/8]}}}"),
];

struct Values {
    random: Rng,
    /// In a thousand, how often a value is odd.
    oddness: u16,
    /// A configuration may hold unknown values, and a state computed ones.
    is_config: bool,
}

impl Values {
    fn is_odd(&mut self) -> bool {
        self.random.u16(..1000) < self.oddness
    }

    fn of(&mut self, name: &str, kind: &AttributeType) -> Wire {
        match kind {
            _ if self.is_odd() && !name.is_empty() => {
                if self.is_config && self.random.bool() {
                    Wire::Ext(0, vec![0])
                } else {
                    Wire::Nil
                }
            }
            AttributeType::Bool => self.random.bool().into(),
            AttributeType::Number if self.is_odd() => {
                [i64::MIN, -1, 0, 1 << 32, i64::MAX][self.random.usize(..5)].into()
            }
            AttributeType::Number => (if name.ends_with("_mib") {
                4096
            } else if name == "slot" {
                1
            } else {
                1000
            })
            .into(),
            // Secrets that are yet to be made let a node be rendered and checked in full.
            AttributeType::String if name == "secrets_yaml" && self.is_config => Wire::Ext(0, vec![0]),
            AttributeType::String => {
                let likely = LIKELY.iter().find(|(end, _)| name.ends_with(end)).map_or("a", |(_, value)| value);
                if self.is_odd() { damage(&mut self.random, likely).into() } else { likely.into() }
            }
            AttributeType::List(item) | AttributeType::Set(item) => self.several(|this| this.of(name, item)).into(),
            AttributeType::Map(item) => self.entries(|this| this.of(name, item)),
            AttributeType::AttributeSingle(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_key(|(name, _)| *name);
                let field = |(field, attribute): (&String, &tf_provider::schema::Attribute)| {
                    let is_set = attribute.constraint == AttributeConstraint::Required
                        || name == "cluster" && field != "rollout"
                        || self.random.u8(..8) == 0
                        || ["cluster", "role", "vip", "talos_version"].contains(&field.as_str())
                            && self.random.u8(..4) > 0;
                    let is_set = is_set && !(self.is_config && attribute.constraint == AttributeConstraint::Computed);
                    (field.as_str().into(), if is_set { self.of(field, &attribute.attr_type) } else { Wire::Nil })
                };
                Wire::Map(fields.into_iter().map(field).collect())
            }
            AttributeType::AttributeList(fields) | AttributeType::AttributeSet(fields) => {
                self.several(|this| this.of(name, &AttributeType::AttributeSingle(fields.clone()))).into()
            }
            AttributeType::AttributeMap(fields) => {
                self.entries(|this| this.of(name, &AttributeType::AttributeSingle(fields.clone())))
            }
            _ => Wire::Nil,
        }
    }

    fn several(&mut self, item: impl Fn(&mut Self) -> Wire) -> Vec<Wire> {
        let count = if self.is_odd() { self.random.usize(..4) } else { 1 };
        (0..count).map(|_| item(self)).collect()
    }

    fn entries(&mut self, item: impl Fn(&mut Self) -> Wire) -> Wire {
        let items = self.several(item);
        Wire::Map(items.into_iter().map(|item| (damage(&mut self.random, "key").into(), item)).collect())
    }

    fn whole(&mut self, kind: &AttributeType, is_config: bool) -> Option<DynamicValue> {
        (self.oddness, self.is_config) = ([0, 10, 50, 300][self.random.usize(..4)], is_config);
        let mut msgpack = Vec::new();
        rmpv::encode::write_value(&mut msgpack, &self.of("", kind)).unwrap();
        Some(DynamicValue { msgpack })
    }
}

/// A call either works, or says what the user got wrong.
fn is_explained(worked: bool, diags: &Diagnostics) -> bool {
    (worked || !diags.errors.is_empty()) && !diags.errors.iter().any(|error| error.detail.contains("bug in"))
}

#[tokio::test]
async fn no_value_makes_a_type_panic_or_fail_without_a_reason() {
    let registry = crate::resources::registry();
    let mut values = Values { random: Rng::with_seed(1), oddness: 0, is_config: true };
    let (mut planned, mut unexplained) = (0, BTreeMap::new());
    for case in 0..cases(5_000) / 25 {
        let mut judge = |call: String, worked, diags: &Diagnostics| {
            if !is_explained(worked, diags) {
                unexplained.entry(call).or_insert(format!("case {case}: {:?}", diags.errors));
            }
        };
        for (name, resource) in &registry.resources {
            let kind = object_type(resource.schema());
            let (config, mut diags) = (values.whole(&kind, true), Diagnostics::default());
            let is_valid = resource.validate(&mut diags, config.as_ref(), true).await.is_some();
            judge(format!("validate {name}"), is_valid, &diags);
            // The CLI plans only what has passed, and an edit by hand can leave anything in a state.
            for prior in [None, values.whole(&kind, false)].into_iter().filter(|_| diags.errors.is_empty()) {
                let request =
                    ChangeRequest { prior, next: config.clone(), config: config.clone(), ..Default::default() };
                let mut diags = Diagnostics::default();
                let has_plan = resource.plan(&mut diags, &request).await.is_some();
                judge(format!("plan {name}, with a state: {}", request.prior.is_some()), has_plan, &diags);
                planned += usize::from(diags.errors.is_empty());
            }
        }
        for (name, source) in registry.data_sources.iter().chain(&registry.ephemerals) {
            let (config, mut diags) = (values.whole(&object_type(source.schema()), true), Diagnostics::default());
            let is_valid = source.validate(&mut diags, config.as_ref()).await.is_some();
            judge(format!("validate {name}"), is_valid, &diags);
        }
    }
    assert!(unexplained.is_empty(), "{unexplained:#?}");
    assert!(planned > 100, "only {planned} values were good enough for a plan");
}
