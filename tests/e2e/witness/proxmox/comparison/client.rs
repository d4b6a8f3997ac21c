//! The provider's client in the traps that the tables show.

use std::time::Duration;

use talos_lab::{Lab, Options};
use talos_provider::proxmox::{Client, ConfigEdit, Connection, Credentials, Trust, Vm, VmConfig};

async fn lab_with_a_vm() -> (Lab, Vm) {
    let lab = Lab::start(Options { hosts: 1, ..Options::default() }).unwrap();
    let client = Client::new(Connection {
        endpoints: vec![lab.endpoints()[0].parse().unwrap()],
        credentials: Credentials::Token(lab.api_token().parse().unwrap()),
        trust: Trust { insecure: true, ..Trust::default() },
    });
    let vm = client.unwrap().vm("pve1".parse().unwrap(), 100.try_into().unwrap());
    vm.create(&ConfigEdit::default().with("name", "guest").with("scsi0", "local-lvm:1"), None).await.unwrap();
    (lab, vm)
}

fn set(key: &str, value: &str) -> impl Fn(&VmConfig) -> ConfigEdit {
    move |live| if live.get(key).is_some() { ConfigEdit::default() } else { ConfigEdit::default().with(key, value) }
}

/// Runs `work` without a quorum until it has sent a request with this method twice.
async fn through_a_lost_quorum<T>(lab: &Lab, method: &str, work: impl Future<Output = T>) -> T {
    lab.set_quorate(false);
    let mend = async {
        while lab.requests().iter().filter(|request| request.method == method).count() < 2 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        lab.set_quorate(true);
        std::future::pending().await
    };
    tokio::select! {
        outcome = work => outcome,
        never = mend => never,
    }
}

#[tokio::test]
async fn an_edit_and_a_deletion_outlast_a_lost_quorum() {
    let (lab, vm) = lab_with_a_vm().await;
    through_a_lost_quorum(&lab, "PUT", vm.edit(set("description", "marker"))).await.unwrap();
    assert_eq!(lab.vm("guest").unwrap().config["description"], "marker");
    through_a_lost_quorum(&lab, "DELETE", vm.destroy()).await.unwrap();
    assert_eq!((lab.vms(), lab.volumes()), (vec![], vec![]));
}

#[tokio::test]
async fn a_new_disk_is_not_asked_for_again_without_a_quorum() {
    let (lab, vm) = lab_with_a_vm().await;
    lab.set_quorate(false);
    let error = vm.edit(set("scsi1", "local-lvm:1")).await.unwrap_err().to_string();
    assert!(error.contains("no quorum"), "{error}");
    assert_eq!(lab.volumes().len(), 2, "each try leaves a disk behind");
}

#[tokio::test]
async fn a_disk_that_is_still_pending_is_wiped_too() {
    let (lab, vm) = lab_with_a_vm().await;
    vm.start().await.unwrap();
    vm.edit(set("sata0", "local-lvm:1")).await.unwrap();
    assert!(vm.config_and_pending().await.unwrap().unwrap().1.is_some());
    vm.wipe_slot("sata0").await.unwrap();
    assert_eq!(Vec::from_iter(lab.volumes().into_iter().map(|disk| disk.volid)), ["local-lvm:vm-100-disk-0"]);
}
