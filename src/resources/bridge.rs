//! `talos_proxmox_bridge`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::Error;
use crate::lifecycle::host::{BridgeChange, Bridges, Order};
use crate::lifecycle::operation::Operation;
use crate::plugin::attributes::{attributes, defaulted, optional, required, schema, string_set};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Key, Plan, Resource};
use crate::proxmox::network::BridgeSettings;
use crate::proxmox::{BridgeName, HostName};
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{
    Context, Flag, Input, Number, Text, Texts, Unset, maybe_text, on_host, outcome, text, texts,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BridgeModel {
    host: Text,
    name: Text,
    ports: Texts,
    vlan_aware: Flag,
    address: Text,
    gateway: Text,
    mtu: Number,
    comment: Text,
}

impl BridgeModel {
    fn filled(mut self) -> Self {
        self.vlan_aware.default_to(false);
        self
    }

    fn parse(&self, input: &mut Input<'_>) -> Option<(HostName, BridgeName, BridgeSettings)> {
        let host = input.at("host").parse(&self.host);
        let name = input.at("name").checked(&self.name, check_name).and_then(|_| input.at("name").parse(&self.name));
        let ports = input.at("ports").each_checked(&self.ports, word("_.-:"));
        let address = input.at("address").optional(&self.address, |input, address| {
            let fix = "write an IPv4 address with its prefix, such as 192.0.2.2/24";
            input.parse_with(address, |text| text.parse::<Ipv4Net>().map_err(|_| fix))
        });
        let gateway = input
            .at("gateway")
            .maybe_with(&self.gateway, |text| text.parse::<Ipv4Addr>().map_err(|_| "write an IPv4 address"));
        let mtu = input.at("mtu").maybe_number(&self.mtu, 1280..=65520);
        let comment = input.at("comment").maybe_checked(&self.comment, syntax::comment);

        let (address, gateway) = (address?, gateway?);
        input.at("gateway").require(
            gateway.is_none_or(|gateway| address.is_some_and(|address| address.contains(&gateway))),
            "Gateway is outside the subnet",
            "needs an `address` beside it whose subnet holds it",
        )?;
        let settings = BridgeSettings {
            ports: ports?.into_iter().collect(),
            vlan_aware: self.vlan_aware.as_option()?,
            address,
            gateway,
            mtu: mtu?,
            comment: comment?.unwrap_or_default().trim().to_owned(),
        };
        Some((host?, name?, settings))
    }

    /// What has not changed keeps the user's spelling.
    fn record(&mut self, known: &BridgeSettings, seen: BridgeSettings) {
        if known.ports != seen.ports {
            self.ports = texts(seen.ports);
        }
        if known.comment != seen.comment {
            self.comment = text(seen.comment);
        }
        (self.address, self.gateway) = (maybe_text(seen.address), maybe_text(seen.gateway));
        (self.vlan_aware, self.mtu) = (seen.vlan_aware.into(), seen.mtu.map(i64::from).into());
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
    if starts_well && (2..=15).contains(&name.len()) && word("_")(name).is_ok() {
        Ok(())
    } else {
        Err("write 2 to 15 letters, digits and underscores that begin with a letter, such as vmbr1")
    }
}

pub struct BridgeResource {
    context: Arc<Context>,
    bridges: Bridges,
}

impl BridgeResource {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, bridges: Bridges::default() }
    }

    async fn check(&self, diags: &mut Diagnostics, model: &BridgeModel, is_edit: bool) -> Option<()> {
        let (host, name, settings) = model.parse(&mut Input::configuration(diags))?;
        let dc = self.context.datacenter_if_known(diags)?;
        on_host::report(diags, Bridges::check(dc, &host, is_edit.then_some((&name, &settings))).await);
        Some(())
    }

    /// Returns whether the host's configuration has the change. Ctrl-C does not cut it off: it is brief, and half of
    /// it would be left staged for everyone.
    async fn submit(
        &self,
        diags: &mut Diagnostics,
        model: &BridgeModel,
        change: fn(BridgeSettings) -> BridgeChange,
    ) -> Option<bool> {
        let (host, name, settings) = model.parse(&mut Input::state(diags))?;
        let (dc, op, action) =
            (self.context.datacenter(diags)?, Operation::new(&name, on_host::LIMIT), format!("change bridge {name}"));
        let order = Order::new(name, change(settings));
        let result = op.run(&CancellationToken::new(), self.bridges.submit(dc, &op, &host, &order)).await;
        Some(outcome::conclude(diags, &action, result).is_some() || order.was_staged())
    }
}

impl Resource for BridgeResource {
    type Model = BridgeModel;

    const IDENTITY: &'static [Key<BridgeModel>] = &[
        Key::text("host", "Its host.", |bridge| bridge.host.clone()),
        Key::text("name", "Its name, such as `vmbr1`.", |bridge| bridge.name.clone()),
    ];

    fn schema(&self) -> Schema {
        use AttributeType::{Bool, Number, String};
        let all = attributes([
            ("host", required(String, "The Proxmox host.")),
            ("name", required(String, "Its name, such as `vmbr1`.")),
            ("ports", optional(string_set(), "The host's interfaces in it, such as `eno2`. Default: none.")),
            ("vlan_aware", defaulted(Bool, "Whether it filters by VLAN. Default: `false`.")),
            ("address", optional(String, "The host's own IPv4 address on it, with its prefix. Default: none.")),
            ("gateway", optional(String, "The host's default route. A host has only one. Default: none.")),
            ("mtu", optional(Number, "Its MTU. Default: the kernel's.")),
            ("comment", optional(String, "A note. Default: none.")),
        ]);
        let reload = OnChange::Varies("reloads the host's network, and reboots nothing");
        let all = with_effects(all, &[(reload, &["*"]), (OnChange::Replace, &["host", "name"])]);
        schema(0, "A Linux bridge on one Proxmox host.", all)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: BridgeModel) {
        config.filled().parse(&mut Input::configuration(diags));
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: BridgeModel) -> BridgeModel {
        let model = config.filled();
        self.check(diags, &model, false).await;
        model
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: BridgeModel,
        config: BridgeModel,
    ) -> Option<Plan<BridgeModel>> {
        let model = config.filled();
        if model != prior {
            self.check(diags, &model, (&model.host, &model.name) == (&prior.host, &prior.name)).await;
        }
        let replace = outcome::replaced_by([("host", model.host != prior.host), ("name", model.name != prior.name)]);
        Some((model, replace))
    }

    async fn create(&self, diags: &mut Diagnostics, config: BridgeModel) -> Option<BridgeModel> {
        let model = config.filled();
        self.submit(diags, &model, BridgeChange::Create).await?.then_some(model)
    }

    async fn read(&self, diags: &mut Diagnostics, mut state: BridgeModel) -> Option<Value<BridgeModel>> {
        let (host, name, known) = state.parse(&mut Input::state(diags))?;
        let Some(dc) = self.context.datacenter_if_known(diags) else { return Some(state.into()) };
        match self.context.observe(diags, &format!("Bridge {name}"), Bridges::look(dc, &host, &name)).await {
            Some(None) => return Some(Value::Null),
            Some(Some(seen)) => state.record(&known, seen),
            None => {}
        }
        Some(state.into())
    }

    async fn update(&self, diags: &mut Diagnostics, [_, planned, _]: [BridgeModel; 3]) -> Option<BridgeModel> {
        self.submit(diags, &planned, BridgeChange::Update).await?.then_some(planned)
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: BridgeModel) -> Option<()> {
        self.submit(diags, &prior, |_| BridgeChange::Delete).await?.then_some(())
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<BridgeModel> {
        let Some((Ok(host), Ok(name))) = id.split_once('/').map(|(host, name)| (host.parse(), name.parse())) else {
            return outcome::malformed_id(diags, id, "HOST/NAME, such as pve1/vmbr1");
        };
        let (dc, op) = (self.context.datacenter(diags)?, Operation::new(id, on_host::LIMIT));
        let look = async {
            let missing = || Error::refused("Unknown bridge", format!("{host} has no Linux bridge {name}."));
            Bridges::look(dc, &host, &name).await?.ok_or_else(missing)
        };
        let seen = self.context.perform(diags, &op, &format!("import bridge {id}"), look).await?;
        let mut state = BridgeModel { host: text(host), name: text(name), ..BridgeModel::default() };
        state.record(&BridgeSettings::default(), seen);
        Some(state)
    }
}
