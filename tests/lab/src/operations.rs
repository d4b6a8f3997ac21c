//! What a test of a running cluster needs: workloads, upgrades that go wrong, drift, and the records of a rollout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::control::{Outcome, vm_called};
use crate::kubernetes::{Key, Registry};
use crate::talos::{Config, Version};
use crate::world::{Quirk, TICK, World};
use crate::{Component, Event, Lab, Stage};

/// A pod in Kubernetes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// The Node that it is bound to, unless none will take it.
    pub node: Option<String>,
}

fn registries(world: &World) -> impl Iterator<Item = &Registry> {
    world.etcds.iter().filter(|etcd| etcd.has_data()).map(|etcd| &etcd.kubernetes)
}

fn running_vm(world: &World, name: &str) -> Outcome<u32> {
    vm_called(world, name).and_then(|vm| world.os(vm).map(|_| vm).ok_or(format!("{name} does not run Talos")))
}

impl Lab {
    #[track_caller]
    fn settle(&self, what: &str, settled: impl Fn(&World) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.sim.read(&settled) {
            assert!(Instant::now() < deadline, "the lab gave up waiting until {what}");
            std::thread::sleep(TICK);
        }
    }

    /// Starts a pod in `default` on a Node, and waits until it runs. Its controller brings it back under the same
    /// name wherever the scheduler finds room, whenever it has been evicted or its Node deleted.
    #[track_caller]
    pub fn add_pod(&self, name: &str, node: &str) {
        let etcd = self.by_hand(|world| {
            let etcd = world.etcds.iter().position(|etcd| etcd.has_data() && etcd.kubernetes.nodes.contains_key(node));
            let etcd = etcd.ok_or(format!("no Node is called {node}"))?;
            world.etcds[etcd].kubernetes.workloads.insert(name.into(), Some(node.into()));
            Ok(etcd)
        });
        self.settle("the pod runs", |world| world.etcds[etcd].kubernetes.workloads.get(name) == Some(&None));
    }

    /// Puts the pod that [`Lab::add_pod`] gave this name under a disruption budget that forbids its eviction.
    pub fn block_eviction(&self, name: &str) {
        self.give(name, Quirk::Unevictable);
    }

    /// After an upgrade the new system fails to boot, and the node comes back on the old one.
    pub fn break_upgrade(&self, name: &str) {
        self.give(name, Quirk::UpgradeBreaks);
    }

    /// After an upgrade the node hangs with its VM running, until faults are cleared and it is power-cycled.
    pub fn kill_on_upgrade(&self, name: &str) {
        self.give(name, Quirk::DiesOnUpgrade);
    }

    /// An upgrade's installer fails, and writes nothing.
    pub fn fail_installer(&self, name: &str) {
        self.give(name, Quirk::InstallerFails);
    }

    /// The node's Talos API refuses clients' connections, but not its peers': proxied calls and etcd still work.
    pub fn unreachable_from_outside(&self, name: &str) {
        self.give(name, Quirk::Unreachable);
    }

    /// Edits a running node's config, and makes the result both the active and the saved one without a reboot.
    #[track_caller]
    pub fn edit_config(&self, name: &str, edit: impl FnOnce(&str) -> String) {
        let (vm, old, version) = self.by_hand(|world| {
            let vm = running_vm(world, name)?;
            let configured = world.os(vm).and_then(|os| Some((vm, os.config.clone()?, os.version())));
            configured.ok_or(format!("{name} has no config"))
        });
        let new = Config::load(&edit(&old.text), version);
        self.by_hand(|world| {
            let new = new.map_err(|why| why.to_string())?.ok_or("the edited config has no v1alpha1 document")?;
            for (&component, launch) in &new.launches {
                if old.launches.get(&component).is_none_or(|old| old.version != launch.version) {
                    world.ledger.set_by_hand.insert((vm, component, launch.version));
                }
            }
            world.save_config(vm, new.clone());
            world.activate_config(vm, new);
            world.record(vm, |node| Event::ConfigApplied { node });
            Ok(())
        });
    }

    /// Reboots a node into another Talos `version` with the same schematic. If it was healthy, waits until it is again.
    #[track_caller]
    pub fn upgrade_by_hand(&self, name: &str, version: &str) {
        let is_healthy = |world: &World, vm| {
            world.os(vm).is_some_and(|os| os.stage == Stage::Running && os.kubelet.is_some())
                && world.unmet_conditions(vm).is_empty()
        };
        let (vm, was_healthy) = self.by_hand(|world| {
            let vm = running_vm(world, name)?;
            let was_healthy = is_healthy(world, vm);
            let os = world.os_mut(vm).ok_or("the node vanished")?;
            let mut image = os.image.clone();
            image.version = Version::parse(version).ok_or(format!("{version} is no version of Talos"))?;
            // With its services stopped first, the restart is not counted as a client's.
            os.services_up = false;
            world.write_slot(vm, image, false).ok_or(format!("{name} is not installed"))?;
            world.restart(vm, None);
            Ok((vm, was_healthy))
        });
        self.settle("the node is back", |world| !was_healthy || is_healthy(world, vm));
    }

    /// Stores a marker, the ConfigMap `default/NAME`, in every etcd that has data. A snapshot carries it.
    #[track_caller]
    pub fn put_object(&self, name: &str) {
        let marker = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
        self.by_hand(|world| {
            registries(world).next().ok_or("no etcd has data")?;
            let surviving = world.etcds.iter_mut().filter(|etcd| etcd.has_data());
            surviving.for_each(|etcd| etcd.kubernetes.create_missing(&marker));
            Ok(())
        });
    }

    /// Gives a Node these labels in the place of all that it has, and takes its taints away, as `kubectl edit` could.
    pub fn relabel_node(&self, name: &str, labels: &[(&str, &str)]) {
        self.by_hand(|world| {
            for node in world.etcds.iter_mut().filter_map(|etcd| etcd.kubernetes.nodes.get_mut(name)) {
                node.metadata.labels = labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
                node.spec.taints.clear();
            }
            Ok(())
        });
    }

    /// Writes an object with its status, as its operator would, into every simulated Kubernetes.
    #[track_caller]
    pub fn store_object(&self, object: &Value) {
        self.by_hand(|world| {
            let key = Key::of(object).ok_or("the lab has no such kind")?;
            world.etcds.iter_mut().for_each(|etcd| drop(etcd.kubernetes.put(key.clone(), object.clone())));
            Ok(())
        });
    }

    /// Whether an etcd that has data holds the marker of [`Lab::put_object`].
    pub fn has_object(&self, name: &str) -> bool {
        self.object("ConfigMap", "default", name).is_some()
    }

    /// A Kubernetes object other than a Node or a Pod. `namespace` is empty for a cluster-scoped one.
    pub fn object(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        self.sim.read(|world| {
            let mut objects = registries(world).flat_map(|registry| &registry.objects);
            let found =
                objects.find(|(key, _)| key.resource.kind == kind && key.namespace == namespace && key.name == name);
            found.map(|(_, object)| object.clone())
        })
    }

    /// The image of `kube-proxy`, `kube-flannel` or `coredns`, as its object in Kubernetes has it.
    pub fn add_on_image(&self, name: &str) -> Option<String> {
        let object = ["DaemonSet", "Deployment"].into_iter().find_map(|kind| self.object(kind, "kube-system", name))?;
        object["spec"]["template"]["spec"]["containers"][0]["image"].as_str().map(String::from)
    }

    /// All pods, mirror and DaemonSet pods included, by namespace and name.
    pub fn pods(&self) -> Vec<Pod> {
        self.sim.read(|world| {
            let pods = registries(world).flat_map(|registry| registry.pods.values());
            pods.map(|pod| Pod { name: pod.name.clone(), namespace: pod.namespace.clone(), node: pod.node.clone() })
                .collect()
        })
    }

    /// The version, such as `v1.34.3`, of each component that a node has started. Empty while the node is down.
    pub fn kubernetes_versions(&self, name: &str) -> BTreeMap<Component, String> {
        self.sim.read(|world| {
            let processes = world.find(name).and_then(|vm| world.os(vm)).into_iter().flat_map(|os| &os.processes);
            processes.map(|(&component, process)| (component, process.running.launch.version.to_string())).collect()
        })
    }

    /// The flags that a node's config has added to the API server that it runs now.
    pub fn api_server_flags(&self, name: &str) -> Vec<String> {
        self.sim.read(|world| {
            let running = world.find(name).and_then(|vm| world.os(vm)?.running(Component::ApiServer));
            running.map(|running| running.launch.extra_flags()).unwrap_or_default()
        })
    }

    /// What has happened to the nodes, oldest first.
    pub fn history(&self) -> Vec<Event> {
        self.sim.read(|world| world.ledger.history.clone())
    }

    /// A hostname for each time that an API call took a node down while it had a pod that a drain would have moved.
    pub fn undrained_reboots(&self) -> Vec<String> {
        self.sim.read(|world| world.ledger.undrained.clone())
    }

    /// The most workers that API calls had down at once. One counts until its kubelet is back or its VM is deleted.
    pub fn max_workers_down(&self) -> usize {
        self.sim.read(|world| world.ledger.max_workers_down)
    }

    /// A hostname for each config that a node could not decode or found invalid, in a dry run too.
    pub fn refused_applies(&self) -> Vec<String> {
        self.sim.read(|world| world.ledger.refused_applies.clone())
    }
}
