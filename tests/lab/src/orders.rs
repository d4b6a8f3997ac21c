//! What a command that runs in a lab can have done to it, in words.

use crate::Lab;
use crate::world::Cause;

use crate::control::{Outcome, known_host, text, vm_called};

/// Every order, as the help lists them.
pub const ORDERS: &str = "  lose-host HOST       Cut its power
  cut-off-host HOST    Make its API unreachable, while its VMs run on
  restore-host HOST    Bring it back, and start its VMs that have `onboot`
  power-off VM         Stop it at once
  power-on VM
  delete-vm VM         Delete it with its disks
  break-node VM FAULT  FAULT is silent, ignores-shutdown, dead-agent, failing-install,
                       rolled-back-upgrade, fatal-upgrade or full-etcd
  mend                 End every FAULT
  report               Print the report so far";

impl Lab {
    /// Carries out one of [`ORDERS`], and returns what it prints. The error says what is wrong with it.
    pub fn obey(&self, order: &[&str]) -> Outcome<String> {
        let host = |name| self.sim.read(|world| known_host(world, name)).map(|_| name);
        match *order {
            ["lose-host", name] => self.host_offline(host(name)?),
            ["cut-off-host", name] => self.host_unreachable(host(name)?),
            ["restore-host", name] => self.host_online(host(name)?),
            ["power-off", name] => {
                self.sim.change_as(Cause::Hand, |world| {
                    vm_called(world, name).map(|vm| world.power_off(vm, Cause::Hand))
                })?;
            }
            ["power-on", name] => self.sim.change_as(Cause::Hand, |world| {
                let vm = vm_called(world, name)?;
                world
                    .pve
                    .holder(vm)
                    .filter(|host| world.pve.is_online(host))
                    .ok_or(format!("the host of {name} is lost"))?;
                world.start_vm(vm, Cause::Hand).map(drop).map_err(text)
            })?,
            ["delete-vm", name] => self.sim.change_as(Cause::Hand, |world| world.delete_by_hand(name))?,
            ["break-node", name, fault] => return self.break_node(name, fault),
            ["mend"] => {
                self.clear_faults();
                self.disarm_etcd();
            }
            ["report"] => return serde_json::to_string_pretty(&self.report()).map(|json| json + "\n").map_err(text),
            _ => return Err(format!("{:?} is no order. These are:\n{ORDERS}", order.join(" "))),
        }
        Ok(String::new())
    }

    fn break_node(&self, name: &str, fault: &str) -> Outcome<String> {
        match fault {
            "silent" => self.black_hole(name),
            "ignores-shutdown" => self.ignore_shutdown(name),
            "dead-agent" => self.kill_agent(name),
            "failing-install" => self.fail_install(name),
            "rolled-back-upgrade" => self.break_upgrade(name),
            "fatal-upgrade" => self.kill_on_upgrade(name),
            "full-etcd" => self.sim.change_as(Cause::Hand, |world| world.fill_etcd(name))?,
            _ => return Err(format!("{fault:?} is no fault. See:\n{ORDERS}")),
        }
        let is_there = self.sim.read(|world| world.find(name).is_some());
        Ok(if is_there {
            String::new()
        } else {
            format!("No VM is called {name} yet. One that is will have the fault.\n")
        })
    }
}
