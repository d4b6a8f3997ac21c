//! Bootstrap and the etcd calls. They have no timeout of their own: where etcd cannot answer, they hang.

use std::collections::BTreeSet;
use std::time::Instant;

use tonic::Status;

use super::machine::only_control_plane;
use super::{Answer, Call, Reply, decode, gone, wire};
use crate::Event;
use crate::talos::Os;
use crate::talos::etcd::{Etcd, Member, Refusal};
use crate::world::{Quirk, World};

pub fn bootstrap(call: &Call) -> Answer {
    let request: wire::BootstrapRequest = call.request()?;
    call.sim.change(|world| {
        let os = world.os(call.vm).ok_or_else(gone)?;
        if !os.services_up {
            return Err(Status::failed_precondition("bootstrap is not available yet"));
        }
        if !os.is_control_plane() && os.version().minor <= 12 {
            return Err(Status::failed_precondition("bootstrap can only be performed on a control plane node"));
        }
        if only_control_plane(os, "bootstrap")?.etcd_ca.is_none() {
            return Err(Status::invalid_argument("etcd is not configured, bootstrap is not possible"));
        }
        if world.has_quirk(call.vm, Quirk::BootstrapFails) {
            return Err(Status::unknown("error bootstrapping etcd: input/output error"));
        }
        if world.system(call.vm).is_some_and(|system| system.etcd.is_some()) {
            return Err(Status::already_exists("etcd data directory is not empty"));
        }
        if request.recover_etcd {
            world.recover(call.vm, request.recover_skip_hash_check);
        } else {
            world.bootstrap(call.vm, None);
        }
        Ok(Reply::item(()))
    })
}

/// A member gives out what it has, with or without quorum.
pub async fn snapshot(call: &Call) -> Answer {
    let snapshot = local(call, "etcd snapshot", |_, etcd, _| Some(etcd.kubernetes.snapshot())).await?;
    call.sim.note(|world| world.record(call.vm, |node| Event::Snapshot { node }));
    Ok(Reply::data(&snapshot))
}

/// Only stores the bytes. Nothing looks at them before the bootstrap.
pub fn upload_snapshot(call: &Call) -> Answer {
    let chunks = call.messages.iter().map(|message| decode::<wire::Data>(message).map(|data| data.bytes));
    let snapshot = chunks.collect::<Result<Vec<_>, _>>()?.concat();
    call.sim.note(|world| {
        let os = world.os(call.vm).ok_or_else(gone)?;
        if !os.services_up {
            return Err(Status::failed_precondition("etcd service is not ready for recovery yet"));
        }
        only_control_plane(os, "etcd recover")?;
        world.system_mut(call.vm).ok_or_else(gone)?.snapshot = Some(snapshot);
        Ok(Reply::item(()))
    })
}

/// Waits for the local etcd to run, and for `look` to find something in it.
async fn local<T>(call: &Call, what: &str, look: impl Fn(&Os, &Etcd, &Member) -> Option<T>) -> Result<T, Status> {
    call.read(|_, os| only_control_plane(os, what).map(drop))?;
    Ok(call
        .sim
        .until(|world| {
            let (etcd, own) = world.local_etcd(call.vm).filter(|(_, own)| !own.is_defragmenting())?;
            look(world.os(call.vm)?, etcd, own)
        })
        .await)
}

/// Waits for an etcd that `usable` accepts on any control plane of the node's cluster, its own for choice.
async fn anywhere(call: &Call, what: &str, usable: fn(&Etcd) -> bool) -> Result<usize, Status> {
    let known = |world: &World| {
        let os = world.os(call.vm)?;
        let mut all = (0..world.etcds.len()).filter(|&n| os.config.as_ref().is_some_and(|c| world.etcds[n].is_for(c)));
        os.membership().map(|own| own.etcd).or_else(|| all.rfind(|&n| world.etcds[n].has_data()))
    };
    call.read(|world, os| {
        only_control_plane(os, what)?;
        known(world).ok_or_else(|| Status::unknown("no controlplane endpoints discovered yet"))
    })?;
    Ok(call.sim.until(|world| known(world).filter(|&etcd| usable(&world.etcds[etcd]))).await)
}

pub async fn member_list(call: &Call) -> Answer {
    if call.request::<wire::MemberListRequest>()?.query_local {
        return local(call, "member list", |_, etcd, own| {
            (etcd.has_quorum() && !own.is_learner()).then(|| members(etcd))
        })
        .await;
    }
    let etcd = anywhere(call, "member list", Etcd::has_quorum).await?;
    Ok(call.sim.read(|world| members(&world.etcds[etcd])))
}

fn members(etcd: &Etcd) -> Reply {
    let url = |member: &Member, port| vec![format!("https://{}", std::net::SocketAddr::new(member.address, port))];
    let mut members = Vec::from_iter(etcd.members.iter().map(|member| wire::Member {
        id: member.id,
        hostname: member.hostname.clone(),
        peer_urls: url(member, 2380),
        client_urls: url(member, 2379),
        is_learner: member.is_learner(),
    }));
    members.sort_by_key(|member| member.id);
    let legacy_members = members.iter().map(|member| member.hostname.clone()).collect();
    Reply::item(wire::Members { legacy_members, members })
}

/// The one call that a member answers without quorum.
pub async fn status(call: &Call) -> Answer {
    local(call, "etcd status", |os, etcd, own| {
        let no_leader = etcd.leader.is_none().then(|| "etcdserver: no leader".into());
        let alarms = etcd.out_of_space.iter().map(|member| format!("memberID:{member} alarm:NOSPACE "));
        let status = wire::MemberStatus {
            member_id: own.id,
            protocol_version: os.etcd_version(),
            storage_version: if os.version().minor >= 11 && os.etcd_release().0 >= 6 {
                format!("3.{}.0", etcd.minor)
            } else {
                String::new()
            },
            db_size: if own.defragmented_at.is_some() { 2 << 20 } else { 4 << 20 },
            db_size_in_use: 2 << 20,
            leader: etcd.leader.unwrap_or_default(),
            raft_index: 1000 * etcd.term,
            raft_term: etcd.term,
            raft_applied_index: 1000 * etcd.term,
            errors: no_leader.into_iter().chain(alarms).collect(),
            is_learner: own.is_learner(),
        };
        Some(Reply::item(wire::EtcdStatus { member_status: Some(status) }))
    })
    .await
}

/// It needs no quorum, and goes on if the caller hangs up.
pub async fn defragment(call: &Call) -> Answer {
    let own = local(call, "etcd defragment", |os, _, _| os.membership()).await?;
    call.sim.change(|world| {
        let end = Instant::now() + world.beat();
        let members = world.etcds[own.etcd].members.iter_mut();
        members.filter(|member| member.id == own.member).for_each(|member| member.defragmented_at = Some(end));
        world.record(call.vm, |node| Event::Defragmentation { node });
    });
    local(call, "etcd defragment", |_, _, own| own.is_up().then(|| Reply::item(()))).await
}

pub async fn alarm_list(call: &Call) -> Answer {
    local(call, "etcd alarm list", |_, etcd, _| etcd.has_quorum().then(|| alarms(&etcd.out_of_space))).await
}

/// Answers with the alarms that it has cleared.
pub async fn alarm_disarm(call: &Call) -> Answer {
    let own = local(call, "etcd alarm disarm", |os, etcd, _| os.membership().filter(|_| etcd.has_quorum())).await?;
    Ok(alarms(&call.sim.note(|world| std::mem::take(&mut world.etcds[own.etcd].out_of_space))))
}

fn alarms(out_of_space: &BTreeSet<u64>) -> Reply {
    const NOSPACE: i32 = 1;
    let alarms = out_of_space.iter().map(|&member_id| wire::Alarm { member_id, alarm: NOSPACE });
    Reply::item(wire::Alarms { member_alarms: alarms.collect() })
}

/// Talos retries while etcd calls itself unhealthy, so that refusal shows as a call that does not return.
pub async fn leave(call: &Call) -> Answer {
    let passing = |refusal: &Refusal| matches!(refusal, Refusal::Unhealthy | Refusal::NoQuorum);
    loop {
        local(call, "etcd leave", |_, etcd, own| {
            (!etcd.check_removal(own.id).is_err_and(|r| passing(&r))).then_some(())
        })
        .await?;
        match call.sim.change(|world| world.leave_etcd(call.vm)) {
            Ok(()) => return Ok(Reply::item(())),
            Err(refusal) if passing(&refusal) => {}
            Err(refusal) => {
                return Err(Status::unknown(format!("failed to leave cluster: failed to remove member: {refusal}")));
            }
        }
    }
}

pub async fn remove_member(call: &Call) -> Answer {
    let id = call.request::<wire::RemoveMemberRequest>()?.member_id;
    let etcd = anywhere(call, "etcd remove member", |etcd| etcd.members.iter().any(Member::is_up)).await?;
    let Err(refusal) = call.sim.change(|world| world.etcds[etcd].remove(id)) else { return Ok(Reply::item(())) };
    let text = format!("failed to remove member {id}: {refusal}");
    Err(if refusal == Refusal::NotFound { Status::not_found(text) } else { Status::unknown(text) })
}

pub async fn forfeit_leadership(call: &Call) -> Answer {
    let own =
        local(call, "etcd forfeit leadership", |os, etcd, _| os.membership().filter(|_| etcd.has_quorum())).await?;
    call.sim.change(|world| {
        let etcd = &mut world.etcds[own.etcd];
        if etcd.members.len() == 1 {
            return Err(Status::unknown("failed to forfeit leadership: cannot forfeit leadership, only one member"));
        }
        let successor =
            etcd.voters().find(|member| etcd.leader == Some(own.member) && member.id != own.member && member.is_up());
        let (id, member) = successor.map(|member| (member.id, member.hostname.clone())).unzip();
        etcd.hand_over(id.or(etcd.leader));
        Ok(Reply::item(wire::Forfeited { member: member.unwrap_or_default() }))
    })
}
