//! A replayed job as JSON.

use serde_json::{Value, json};

use super::findings::findings;
use super::job::{Efficiencies, Job};
use super::totals::{Totals, by_function, by_site, matrix};
use crate::threads::words::site_json;

fn totals_json(totals: &Totals, mut fields: Value) -> Value {
    let narrow = |cycles: u128| u64::try_from(cycles).unwrap_or(u64::MAX);
    fields["calls"] = totals.calls.into();
    fields["failed_polls"] = totals.failed_polls.into();
    fields["cycles"] = narrow(totals.cycles).into();
    fields["waiting"] = narrow(totals.waiting).into();
    fields["bytes"] = json!((totals.sized > 0).then_some(totals.bytes));
    fields["calls_of_unknown_size"] = (totals.calls - totals.sized).into();
    fields
}

impl Job {
    pub(crate) fn findings_json(&self) -> Value {
        let findings = findings(self).into_iter().map(|finding| {
            let causes = finding.causes.iter();
            let causes =
                causes.map(|(site, cycles)| json!({ "site": site_json(site), "cycles": cycles }));
            json!({
                "kind": finding.name(),
                "cycles": finding.cycles,
                "site": site_json(finding.site),
                "title": finding.title,
                "explanation": finding.explanation,
                "advice": finding.advice,
                "waiting_ranks": finding.waiting,
                "late_ranks": finding.late,
                "causes": causes.collect::<Value>(),
            })
        });
        findings.collect()
    }

    pub(super) fn summary_json(&self) -> Value {
        let Efficiencies { parallel, load_balance, serialisation, transfer } = self.efficiencies();
        json!({
            "size": self.size(),
            "elapsed": self.elapsed(),
            "partial": !self.is_whole,
            "findings": self.findings_json(),
            "efficiency": {
                "parallel": parallel,
                "load_balance": load_balance,
                "serialisation": serialisation,
                "transfer": transfer,
                "threads": self.thread_efficiency(),
                "hybrid": self.thread_efficiency().map(|it| it * parallel),
            },
        })
    }

    /// The matrix joins neighbouring ranks, `group` at a time.
    pub(crate) fn json(&self, group: u32) -> Value {
        let ranks = self.members().map(|member| {
            let ([work, waiting, other], calls) = (member.times(), by_function(member).into_iter());
            let calls =
                calls.map(|(name, totals)| totals_json(&totals, json!({ "function": name })));
            json!({
                "rank": member.number, "work": work, "waiting": waiting, "other_mpi": other,
                "end": member.history.end, "calls": calls.collect::<Value>(),
            })
        });
        let sites = by_site(self).into_iter().map(|(at, totals)| {
            totals_json(&totals, json!({ "function": at.function, "site": site_json(&at.site) }))
        });
        let pairs = matrix(self, group).into_iter().map(|([from, to], totals)| {
            json!({ "from": from * group, "to": to * group, "messages": totals.calls, "bytes": totals.known_bytes() })
        });
        let (mut fields, network) = (self.summary_json(), self.network);
        fields["headline"] = self.headline().into();
        fields["network"] = json!({
            "latency": network.latency, "overhead": network.overhead, "poll": network.poll,
            "kibibyte": network.kibibyte, "eager_limit": network.eager_limit,
        });
        fields["ranks"] = ranks.collect();
        fields["sites"] = sites.collect();
        fields["matrix"] = pairs.collect();
        fields["matrix_group"] = group.into();
        fields["notes"] = self.notes.clone().into();
        fields
    }
}
