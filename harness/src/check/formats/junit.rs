//! For the test page of a CI system: a test case for each benchmark.

use emul_report::text::{Terminal, escape_markup};

use super::{table, wording};
use crate::check::comparison::Verdict;
use crate::check::outcome::{BenchOutcome, Outcome, Status};

pub(super) fn render(outcome: &Outcome) -> String {
    let count = |status| outcome.benches.iter().filter(|bench| bench.status() == status).count();
    let (tests, failures, errors) =
        (outcome.benches.len(), count(Status::Regressed), count(Status::Failed));
    let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}""#);
    let cases: String = outcome.benches.iter().map(case).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites {counts}>
  <testsuite name="emul check" {counts}>
{cases}  </testsuite>
</testsuites>
"#
    )
}

fn case(bench: &BenchOutcome) -> String {
    let details =
        table::details(std::slice::from_ref(bench), Terminal { width: None, has_colour: false });
    let details: String =
        details.trim_start().lines().map(|line| escape_markup(line) + "\n").collect();
    let regressions: Vec<_> =
        bench.with_verdict(Verdict::Regressed).map(wording::regression).collect();
    let element = |name, message: &str| {
        format!("      <{name} message=\"{}\">{details}</{name}>\n", escape_markup(message))
    };
    let finding = match &bench.failure {
        Some(failure) => element("error", &failure.cause),
        None if !regressions.is_empty() => element("failure", &regressions.join("; ")),
        None if !details.is_empty() => format!("      <system-out>{details}</system-out>\n"),
        None => String::new(),
    };
    let name = escape_markup(&bench.name);
    format!("    <testcase classname=\"emul\" name=\"{name}\">\n{finding}    </testcase>\n")
}
