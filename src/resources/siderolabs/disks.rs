//! The data source `talos_machine_disks`.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::caller::{Call, Caller, gave_up};
use super::connection::Access;
use crate::plugin::attributes::{computed, objects, optional, schema, strings, with};
use crate::plugin::{DataSource, Report};
use crate::resources::support::{Input, Text, text};
use crate::talos::api::Disk;
use crate::talos::config::DiskSelector;

/// The state of `talos_machine_disks`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    #[serde(flatten)]
    access: Access,
    selector: Text,
    disks: Value<Vec<Disk>>,
}

impl Model {
    fn selector(&self, input: &mut Input<'_>) -> Option<DiskSelector> {
        input.at("selector").parse(&self.selector.clone().or(text("")))
    }
}

/// Lists a node's disks, before it has a config too.
pub struct DisksSource(pub Caller);

impl DataSource for DisksSource {
    type Model = Model;

    fn schema(&self) -> Schema {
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
        let attributes = with(
            Access::attributes(&["read"]),
            [
                ("id", computed(String, "Always `machine_disks`.")),
                ("selector", optional(String, selector)),
                ("disks", computed(disk, "The disks that match; null if none does.")),
            ],
        );
        schema(0, "The disks of a node, in maintenance mode or configured.", attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        let mut input = Input::configuration(diags);
        config.access.validate(&mut input);
        config.selector(&mut input);
    }

    async fn read(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let Call { machine, op, context } = self.0.prepare(diags, (&config.access, &Value::Null), "read")?;
        let mut input = Input::configuration(diags);
        let selector = config.selector(&mut input)?;
        if selector.names_system_disk() {
            let detail =
                "reads `system_disk`, which here is false for every disk, the one that Talos runs from included";
            input.at("selector").warn("The system disk is not recognised", detail);
        }
        // The node may still be booting.

        let list = |_| async { Ok(machine.dialer.connect_or_maintenance(&machine.target).await?.disks().await?) };
        let disks = match op.run(&context.stop, op.wait("the list of disks").until(list)).await {
            Ok(disks) => disks,
            Err(failure) => {
                return diags.fail("node", "Cannot list the disks", gave_up(failure, ""));
            }
        };
        let disks = match selector.select(disks) {
            Ok(disks) => disks,
            Err(why) => return input.at("selector").fail("Invalid selector", format!("cannot be evaluated: {why}")),
        };

        let disks = if disks.is_empty() { Value::Null } else { Value::Value(disks) };
        Some(Model { id: text("machine_disks"), access: config.access.filled(), disks, ..config })
    }
}
