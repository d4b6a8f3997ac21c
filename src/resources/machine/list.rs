//! The lists of `talos_proxmox_node` and `talos_proxmox_vm`.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Deserialize;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};

use super::{MachineModel, takeover};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::vm::{Discovered, Search};
use crate::plugin::attributes::{attributes, optional, schema, string_set};
use crate::plugin::{List, Listed, Report, Resource};
use crate::resources::support::{Context, Input, Text, Texts, on_host, outcome};

#[derive(Default, Deserialize)]
pub struct Filter {
    #[serde(default)]
    cluster_name: Text,
    host: Text,
    pool: Text,
    name_prefix: Text,
    tags: Texts,
}

/// The VMs that `R` can import.
pub struct MachineList<R> {
    context: Arc<Context>,
    wants_nodes: bool,
    of: PhantomData<R>,
}

impl<R> MachineList<R> {
    pub fn of_nodes(context: Arc<Context>) -> Self {
        Self { context, wants_nodes: true, of: PhantomData }
    }

    pub fn of_other_vms(context: Arc<Context>) -> Self {
        Self { context, wants_nodes: false, of: PhantomData }
    }

    fn search(&self, diags: &mut Diagnostics, filter: &Filter) -> Option<Search> {
        let mut input = Input::configuration(diags);
        let cluster = input.at("cluster_name").optional(&filter.cluster_name, Input::text);
        let host = input.at("host").optional(&filter.host, Input::parse);
        let pool = input.at("pool").optional(&filter.pool, Input::parse);
        let name_prefix = input.at("name_prefix").optional(&filter.name_prefix, Input::text);
        let tags = input.at("tags").list(&filter.tags, |input, tag| input.text(tag));
        let wants_nodes = self.wants_nodes;
        Some(Search {
            wants_nodes,
            cluster: cluster?,
            host: host?,
            pool: pool?,
            name_prefix: name_prefix?,
            tags: tags?,
        })
    }
}

impl<R: Resource<Model: MachineModel>> List for MachineList<R> {
    type Of = R;
    type Config = Filter;

    #[rustfmt::skip]
    fn schema(&self) -> Schema {
        use AttributeType::String;
        let mut all = attributes([
            ("host", optional(String, "Only those on this host. Default: any.")),
            ("pool", optional(String, "Only those in this pool. Default: any.")),
            ("name_prefix", optional(String, "Only those whose VM's name starts with this. Default: any.")),
            ("tags", optional(string_set(), "Only those that have all of these tags. Default: any.")),
        ]);
        if !self.wants_nodes {
            return schema(0, "Finds VMs and templates, except for the Talos nodes that this provider knows.", all);
        }
        all.extend(attributes([
            ("cluster_name", optional(String, "Only the nodes of the cluster with this name. Default: any.")),
        ]));
        schema(0, "Finds the Talos nodes that this provider knows, and any VM that `pool`, `name_prefix` or `tags` \
            selects.", all)
    }

    fn validate(&self, diags: &mut Diagnostics, filter: Filter) {
        self.search(diags, &filter);
    }

    async fn list(&self, diags: &mut Diagnostics, filter: Filter) -> Option<Vec<Listed<R::Model>>> {
        let (search, dc) = (self.search(diags, &filter)?, self.context.datacenter(diags)?);
        let op = Operation::new("query", on_host::LIMIT);
        let mut listed = Vec::new();
        for (id, found) in self.context.perform(diags, &op, "list the VMs", search.run(dc)).await? {
            let state = |found: Discovered| Ok((takeover::state_of::<R::Model>(&found)?, found));
            match found.map_err(|error| outcome::sentence(&error)).and_then(state) {
                Ok((state, found)) => {
                    warn_of_address(diags, &found);
                    listed.push(Listed { name: found.vm.hardware.name, state: state.stored() });
                }
                Err(obstacle) => diags.warn("", format!("VM {id} is left out"), obstacle),
            }
        }
        Some(listed)
    }
}

/// A marker from before they listed prefixes and gateways cannot tell a fixed address from a lease.
fn warn_of_address(diags: &mut Diagnostics, found: &Discovered) {
    let is_known = found.addresses.is_some() || !found.listed.is_empty();
    if let Some(address) = found.address.filter(|_| !is_known) {
        let name = &found.hostname;
        let detail = format!("{name} is at {address}. Unless that is from DHCP, write its `address` and `gateway`.");
        diags.warn("", format!("Check the network of {name}"), detail);
    }
}
