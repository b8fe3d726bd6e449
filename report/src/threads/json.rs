//! A thread profile as JSON.

use emul_profile::measurements::{CodeSite, SharedLine, ThreadProfile};
use serde_json::{Value, json};

use super::findings::{findings, lock_name};
use super::sum;
use super::words::{object_json, site_json};

pub(crate) fn findings_json(thread_profile: &ThreadProfile) -> Value {
    let findings = findings(thread_profile).into_iter().map(|finding| {
        json!({
            "kind": finding.fault.name(),
            "cycles": finding.cycles,
            "site": site_json(&finding.site),
            "title": finding.title,
            "explanation": finding.explanation,
            "advice": finding.advice,
        })
    });
    findings.collect()
}

fn sites(sites: &[(CodeSite, u64)]) -> Value {
    sites
        .iter()
        .map(|(site, cycles)| json!({ "site": site_json(site), "cycles": cycles }))
        .collect()
}

fn line(line: &SharedLine) -> Value {
    let uses = line.uses.iter().map(|usage| {
        json!({
            "thread": usage.thread,
            "writes": usage.writes,
            "bytes": usage.bytes,
            "object": object_json(&usage.object),
            "offset": usage.offset,
            "site": site_json(&usage.site),
            "cycles": usage.cycles,
        })
    });
    json!({ "address": line.address, "misses": line.misses, "cycles": line.cycles, "uses": uses.collect::<Value>() })
}

pub(super) fn thread_profile(thread_profile: &ThreadProfile) -> Value {
    let threads = thread_profile.threads.iter().map(|thread| {
        let waits = || thread_profile.waits.iter().filter(|wait| wait.thread == thread.number);
        let wait = |wait: &emul_profile::measurements::Waits| {
            json!({
                "kind": wait.kind.name(),
                "site": site_json(&wait.site),
                "count": wait.count,
                "cycles": wait.cycles,
                "spinning": wait.spinning,
            })
        };
        json!({
            "number": thread.number,
            "start": thread.start,
            "end": thread.end,
            "work": thread.work,
            "waiting": sum(waits().map(|wait| wait.cycles)),
            "waits": waits().map(wait).collect::<Value>(),
            "created_at": thread.created_at.as_ref().map(site_json),
            "busiest": sites(&thread.busiest),
        })
    });
    let regions = thread_profile.regions.iter().map(|region| {
        let work = region
            .work
            .iter()
            .map(|(thread, cycles)| json!({ "thread": thread, "cycles": cycles }));
        json!({
            "site": site_json(&region.site),
            "visits": region.visits,
            "elapsed": region.elapsed,
            "imbalance": region.imbalance,
            "work": work.collect::<Value>(),
            "lock_waiting": region.lock_waiting,
            "sharing": region.sharing,
        })
    });
    let locks = thread_profile.locks.iter().map(|lock| {
        json!({
            "name": lock_name(lock),
            "object": object_json(&lock.object),
            "locks": lock.locks,
            "acquisitions": lock.acquisitions,
            "waits": lock.waits,
            "waiting": lock.waiting,
            "holding": lock.holding,
            "sites": sites(&lock.sites),
        })
    });
    let sharing = thread_profile.sharing.iter().map(|sharing| {
        json!({
            "kind": if sharing.is_false { "false" } else { "true" },
            "internal": sharing.is_internal,
            "lines": sharing.lines,
            "threads": sharing.threads,
            "misses": sharing.misses,
            "cycles": sharing.cycles,
            "costliest": sharing.examples.iter().map(line).collect::<Value>(),
        })
    });
    json!({
        "command": thread_profile.command,
        "cores": thread_profile.cores,
        "elapsed": thread_profile.elapsed,
        "work": thread_profile.work(),
        "efficiency": thread_profile.efficiency(),
        "serial": thread_profile.serial,
        "serial_sites": sites(&thread_profile.serial_sites),
        "findings": findings_json(thread_profile),
        "threads": threads.collect::<Value>(),
        "regions": regions.collect::<Value>(),
        "locks": locks.collect::<Value>(),
        "sharing": sharing.collect::<Value>(),
    })
}
