//! The data source `talos_machine_disks`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, DataSource, Diagnostics};

use super::caller::gave_up;
use super::client_configuration::ClientConfiguration;
use super::connection::{self, Timeouts};
use crate::lifecycle::operation::Operation;
use crate::plugin::Report;
use crate::plugin::attributes::{attributes, computed, objects, optional, required, schema, strings};
use crate::resources::support::{Context, Input, Text, Unset, text};
use crate::talos::api::{Disk, Target};
use crate::talos::config::DiskSelector;

/// The state of `talos_machine_disks`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    node: Text,
    endpoint: Text,
    client_configuration: Value<ClientConfiguration>,
    selector: Text,
    timeouts: Timeouts,
    disks: Value<Vec<Disk>>,
}

impl Model {
    fn parse(&self, input: &mut Input<'_>) -> Option<(Target, DiskSelector, Duration)> {
        let target = connection::target(input, &self.endpoint, &self.node);
        let selector = input.at("selector").parse(&self.selector.clone().or(text("")));
        let timeout = connection::timeout(input, &self.timeouts, "read");
        Some((target?, selector?, timeout?))
    }
}

/// Lists a node's disks, before it has a config too.
pub struct DisksSource(pub Arc<Context>);

#[async_trait]
impl DataSource for DisksSource {
    type State<'a> = Model;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        use AttributeType::{Bool, Number, String};
        let disk = objects([
            ("dev_path", computed(String, "Such as `/dev/sda`.")),
            ("size", computed(Number, "In bytes.")),
            ("pretty_size", computed(String, "Such as `22 GB`.")),
            ("io_size", computed(Number, "The best size of a request, in bytes.")),
            ("sector_size", computed(Number, "In bytes.")),
            ("readonly", computed(Bool, "Whether it cannot be written.")),
            ("rotational", computed(Bool, "Whether it says that it spins.")),
            ("cdrom", computed(Bool, "Whether it is a CD-ROM drive.")),
            ("model", computed(String, "Such as `QEMU HARDDISK`.")),
            ("serial", computed(String, "Its serial number.")),
            ("modalias", computed(String, "The kernel's alias for its driver.")),
            ("wwid", computed(String, "Its world-wide id.")),
            ("uuid", computed(String, "Its UUID.")),
            ("bus_path", computed(String, "Its place in sysfs.")),
            ("sub_system", computed(String, "Its class in sysfs.")),
            ("transport", computed(String, "Such as `virtio`, `sata` or `nvme`.")),
            ("secondary_disks", computed(strings(), "The disks that it is made of.")),
            ("symlinks", computed(strings(), "Its other names under `/dev/disk`.")),
        ]);
        let selector = "A CEL condition, such as `disk.size > 10u * GB && !disk.rotational`. Default: every disk.";
        let attributes = attributes([
            ("id", computed(String, "Always `machine_disks`.")),
            ("node", connection::node_attribute()),
            ("endpoint", connection::endpoint_attribute()),
            ("client_configuration", connection::client_attribute(required)),
            ("selector", optional(String, selector)),
            ("timeouts", connection::timeouts_attribute(&["read"])),
            ("disks", computed(disk, "The disks that match; null if none does.")),
        ]);
        Some(schema(0, "The disks of a node, in maintenance mode or configured.", attributes))
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: Model) -> Option<()> {
        config.parse(&mut Input::configuration(diags));
        diags.passed()
    }

    async fn read<'a>(&self, diags: &mut Diagnostics, mut config: Model, _: ValueEmpty) -> Option<Model> {
        let mut input = Input::configuration(diags);
        let (target, selector, timeout) = config.parse(&mut input)?;
        let dialer = connection::dialer(&mut input.at("client_configuration"), &config.client_configuration)?;
        if selector.names_system_disk() {
            let detail =
                "reads `system_disk`, which here is false for every disk, the one that Talos runs from included";
            input.at("selector").warn("The system disk is not recognised", detail);
        }
        // The node may still be booting.
        let op = Operation::new(target.node.name(), timeout);
        let list = |_| async { Ok(dialer.connect_or_maintenance(&target).await?.disks().await?) };
        let disks = match op.run(&self.0.stop, op.wait("the list of disks").until(list)).await {
            Ok(disks) => disks,
            Err(failure) => {
                return diags.fail(AttributePath::new("node"), "Cannot list the disks", gave_up(failure, ""));
            }
        };
        let disks = match selector.select(disks) {
            Ok(disks) => disks,
            Err(why) => return input.at("selector").fail("Invalid selector", format!("cannot be evaluated: {why}")),
        };
        config.endpoint.inherit(&config.node);
        let disks = if disks.is_empty() { Value::Null } else { Value::Value(disks) };
        Some(Model { id: text("machine_disks"), disks, ..config })
    }
}
