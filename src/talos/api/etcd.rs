//! A control plane's etcd.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tonic::{Code, Response, Status};

use super::proto::machine::{self, Empty};
use super::{LONG_TIMEOUT, Node, READ_TIMEOUT, TalosError, WRITE_TIMEOUT};

/// A member of etcd.
#[derive(Clone, Debug, PartialEq)]
pub struct EtcdMember {
    /// Its id.
    pub id: u64,
    /// Empty until it has started.
    pub hostname: String,
    /// Where its peers reach it.
    pub addresses: Vec<IpAddr>,
    /// Whether it is still catching up, and has no vote.
    pub is_learner: bool,
}

/// One member's view of etcd.
#[derive(Debug, PartialEq)]
pub struct EtcdStatus {
    /// Whether it follows a leader, and so is part of a quorum.
    pub has_leader: bool,
    /// Whether that is itself.
    pub is_leader: bool,
    /// The bytes of its database, free pages included.
    pub size: i64,
    /// Such as `NOSPACE`. Every member lists those of all. Under one, etcd answers reads and refuses writes.
    pub alarms: BTreeSet<String>,
    /// The minor that its data is written for. It rises once the last member has it. Talos says so from 1.11.
    pub data_minor: Option<u64>,
}

impl Node {
    /// Whether etcd's data directory holds anything. It is empty, too, while its volume is not yet mounted.
    pub async fn has_etcd_data(&self) -> Result<bool, TalosError> {
        let listing = async {
            let mut files =
                self.machine().list(machine::ListRequest { root: "/var/lib/etcd".into() }).await?.into_inner();
            while let Some(file) = files.message().await? {
                if !file.error.is_empty() {
                    return Err(Status::unknown(file.error));
                } else if !matches!(file.relative_name.as_str(), "" | ".") {
                    return Ok(Response::new(true));
                }
            }
            Ok(Response::new(false))
        };
        match self.call("List", READ_TIMEOUT, listing).await {
            Err(TalosError::Refused { message, .. }) if message.contains("no such file or directory") => Ok(false),
            result => result,
        }
    }

    /// Starts a new etcd on this node. Talos checks only that *this* node has no data, so a careless call splits a
    /// cluster in two.
    pub async fn bootstrap(&self) -> Result<(), TalosError> {
        let request = machine::BootstrapRequest::default();
        self.call("Bootstrap", WRITE_TIMEOUT, self.machine().bootstrap(request)).await.map(drop)
    }

    /// What its own etcd member says of itself.
    pub async fn etcd_status(&self) -> Result<EtcdStatus, TalosError> {
        let reply = self.call("EtcdStatus", READ_TIMEOUT, self.machine().etcd_status(Empty {})).await?;
        let status = reply.messages.into_iter().find_map(|item| item.status).unwrap_or_default();
        let alarm = |error: &String| Some(error.split_once("alarm:")?.1.split_whitespace().next()?.to_owned());
        let data_minor = status.storage_version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        Ok(EtcdStatus {
            has_leader: status.leader != 0,
            is_leader: status.leader == status.member_id,
            size: status.db_size,
            alarms: status.errors.iter().filter_map(alarm).collect(),
            data_minor,
        })
    }

    /// The members of etcd, as its own member knows them.
    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>, TalosError> {
        let request = machine::EtcdMemberListRequest { query_local: true };
        let reply = self.call("EtcdMemberList", READ_TIMEOUT, self.machine().etcd_member_list(request)).await?;
        let address = |url: &String| url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).parse().ok();
        let members = reply.messages.into_iter().flat_map(|item| item.members).map(|member| EtcdMember {
            id: member.id,
            addresses: member.peer_urls.iter().filter_map(address).collect(),
            hostname: member.hostname,
            is_learner: member.is_learner,
        });
        Ok(members.collect())
    }

    /// Hands over etcd's leadership, if it has it, then leaves etcd and deletes its data. It rejoins if it reboots.
    pub async fn leave_etcd(&self) -> Result<(), TalosError> {
        self.call("EtcdForfeitLeadership", WRITE_TIMEOUT, self.machine().etcd_forfeit_leadership(Empty {})).await?;
        self.call("EtcdLeaveCluster", WRITE_TIMEOUT, self.machine().etcd_leave_cluster(Empty {})).await.map(drop)
    }

    /// Removes another member from etcd. One that is gone already counts as removed.
    pub async fn remove_etcd_member(&self, member_id: u64) -> Result<(), TalosError> {
        let request = machine::EtcdRemoveMemberRequest { member_id };
        match self.call("EtcdRemoveMemberByID", WRITE_TIMEOUT, self.machine().etcd_remove_member_by_id(request)).await {
            Err(error) if error.is(Code::NotFound) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Gives the free pages of its own member's database back. That member serves nothing meanwhile.
    pub async fn defragment_etcd(&self) -> Result<(), TalosError> {
        self.call("EtcdDefragment", LONG_TIMEOUT, self.machine().etcd_defragment(Empty {})).await.map(drop)
    }

    /// Clears every alarm of every member.
    pub async fn disarm_etcd(&self) -> Result<(), TalosError> {
        self.call("EtcdAlarmDisarm", WRITE_TIMEOUT, self.machine().etcd_alarm_disarm(Empty {})).await.map(drop)
    }

    /// A snapshot of etcd: its database, followed by that database's SHA-256.
    pub async fn etcd_snapshot(&self) -> Result<Vec<u8>, TalosError> {
        self.call("EtcdSnapshot", LONG_TIMEOUT, async {
            super::concatenate(self.machine().etcd_snapshot(Empty {}).await?).await
        })
        .await
    }

    /// Like [`Self::bootstrap`], from a snapshot. A database copied from a member's disk has no hash to check.
    pub async fn bootstrap_from(&self, snapshot: &[u8], has_hash: bool) -> Result<(), TalosError> {
        let chunks: Vec<_> = snapshot.chunks(1 << 16).map(|chunk| machine::Data { bytes: chunk.to_vec() }).collect();
        self.call("EtcdRecover", LONG_TIMEOUT, self.machine().etcd_recover(futures::stream::iter(chunks))).await?;
        let request = machine::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: !has_hash };
        self.call("Bootstrap", WRITE_TIMEOUT, self.machine().bootstrap(request)).await.map(drop)
    }
}
