//! The data source and the ephemeral resource `talos_cluster_health`.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use self::examination::Examination;
use super::Form;
use super::client_configuration::ClientConfiguration;
use super::connection::{self, Timeouts};
use crate::plugin::attributes::{attributes, computed, optional, required, schema, strings};
use crate::plugin::{DataSource, Report};
use crate::resources::support::{Context, Flag, Input, Text, Texts, syntax, text};
use crate::talos::health::Roster;

mod examination;

/// The state of `talos_cluster_health`. A field that is `None` belongs to the other form.
#[derive(Serialize, Deserialize)]
pub struct Model {
    client_configuration: Value<ClientConfiguration>,
    endpoints: Texts,
    control_plane_nodes: Texts,
    worker_nodes: Texts,
    skip_kubernetes_checks: Flag,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    id: Option<Text>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    timeouts: Option<Timeouts>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    timeout: Option<Text>,
}

/// Tells an attribute that is null from one that the schema lacks.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

impl Model {
    fn roster(&self, input: &mut Input<'_>) -> Option<Roster> {
        let mut addresses = |name, list| input.at(name).each_with(list, syntax::ip);
        let control_planes = addresses("control_plane_nodes", &self.control_plane_nodes);
        let workers = addresses("worker_nodes", &self.worker_nodes);
        let endpoints = input.at("endpoints").each_with(&self.endpoints, str::parse);
        let roster = Roster { endpoints: endpoints?, control_planes: control_planes?, workers: workers? };

        let mut seen = BTreeSet::new();
        for (name, list) in [("control_plane_nodes", &roster.control_planes), ("worker_nodes", &roster.workers)] {
            if let Some(address) = list.iter().find(|address| !seen.insert(**address)) {
                return input.at(name).fail("Duplicate node", format!("repeats {address}; list each node once"));
            }
        }
        input.at("endpoints").require(!roster.endpoints.is_empty(), "No endpoint", "is empty; give a control plane")?;
        let has_control_plane = !roster.control_planes.is_empty();
        input.at("control_plane_nodes").require(has_control_plane, "No control plane", "is empty; list them all")?;
        Some(roster)
    }

    fn timeout(&self, input: &mut Input<'_>) -> Option<std::time::Duration> {
        match &self.timeout {
            Some(timeout) if !timeout.is_null() => input.at("timeout").parse_with(timeout, syntax::duration),
            _ => connection::timeout(input, self.timeouts.as_ref().unwrap_or(&Value::Null), "read"),
        }
    }
}

/// Waits until a cluster is healthy.
pub struct Health(pub Form, pub Arc<Context>);

impl DataSource for Health {
    type Model = Model;

    fn schema(&self) -> Schema {
        use AttributeType::{Bool, String};
        let shared = [
            ("client_configuration", connection::client_attribute()),
            ("endpoints", required(strings(), "What to dial: control planes, which pass calls on to the other nodes.")),
            ("control_plane_nodes", required(strings(), "The IP address of every control plane.")),
            ("worker_nodes", optional(strings(), "The IP address of every worker. Default: none.")),
            (
                "skip_kubernetes_checks",
                optional(Bool, "Stop before the checks that need Kubernetes. Default: `false`."),
            ),
        ];
        let own = match self.0 {
            Form::DataSource => vec![
                ("id", computed(String, "Always `cluster_health`.")),
                ("timeouts", connection::timeouts_attribute(&["read"])),
            ],
            Form::Ephemeral => vec![("timeout", optional(String, "How long to wait, such as `90s`. Default: `10m`."))],
        };
        let description = "Waits until a cluster is healthy, at every plan.";
        schema(0, description, attributes(shared.into_iter().chain(own)))
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        let mut input = Input::configuration(diags);
        let _reported = (config.roster(&mut input), config.timeout(&mut input));
    }

    async fn read(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let mut input = Input::configuration(diags);
        let examination = Examination {
            roster: config.roster(&mut input)?,
            timeout: config.timeout(&mut input)?,
            dialer: connection::dialer(&mut input.at("client_configuration"), &config.client_configuration)?,
            includes_kubernetes: !config.skip_kubernetes_checks.contains(&true),
        };
        match examination.run(&self.1.stop).await {
            Ok(()) => Some(Model { id: config.id.map(|_| text("cluster_health")), ..config }),
            Err(why) => diags.fail("", "The cluster is not healthy", why),
        }
    }
}
