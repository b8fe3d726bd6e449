//! A thread profile as JSON.

use emul_profile::measurements::{Category, CodeSite, SharedLine, ThreadProfile};
use serde_json::{Value, json};

use super::account::{Entries, gigabytes_per_second, traffic};
use super::findings::{findings, lock_name};
use super::sum;
use super::words::{object_json, site_json};

pub(crate) fn findings_json(thread_profile: &ThreadProfile) -> Value {
    let findings = findings(thread_profile).into_iter().map(|finding| {
        json!({
            "kind": finding.kind,
            "part": finding.category.name(),
            "cycles": finding.elapsed(thread_profile),
            "site": site_json(&finding.site),
            "title": finding.title,
            "explanation": finding.explanation,
            "advice": finding.advice,
        })
    });
    findings.collect()
}

/// The cycles of every part, or `null` if they are not all known.
fn parts(entries: &Entries) -> Value {
    let part = |category: Category| (category.name(), entries.under(category).cycles());
    if entries.run.account.is_partial {
        Value::Null
    } else {
        Category::ALL.map(part).into_iter().collect()
    }
}

pub(crate) fn account_json(run: &ThreadProfile) -> Value {
    parts(&Entries::of(run))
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
    let regions = thread_profile.regions.iter().enumerate().map(|(index, region)| {
        let levels = |[ll, ram]: [Value; 2]| json!({ "LL": ll, "RAM": ram });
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
            "account": parts(&Entries::of(thread_profile).in_region(index)),
            "bytes": levels(traffic(thread_profile, Some(index)).bytes.map(Value::from)),
            "gigabytes_per_second": levels(gigabytes_per_second(thread_profile, index).map(Value::from)),
        })
    });
    let tasks = thread_profile.account.tasks.iter().map(|task| {
        json!({
            "site": site_json(&task.site),
            "count": task.count,
            "work": task.work,
            "longest": task.longest,
            "creation": task.creation,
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
        "account": account_json(thread_profile),
        "findings": findings_json(thread_profile),
        "threads": threads.collect::<Value>(),
        "regions": regions.collect::<Value>(),
        "tasks": tasks.collect::<Value>(),
        "locks": locks.collect::<Value>(),
        "sharing": sharing.collect::<Value>(),
    })
}
