//! The benchmark's tables.

use emul_tests::Costs;

use crate::cases::{Case, Subject};

/// Two ways to do a job count as a pair when the slower takes this many times as long.
const CLEAR_DIFFERENCE: f64 = 1.2;

type Estimator = fn(&Costs) -> u64;
const ESTIMATORS: [(&str, Estimator); 3] =
    [("Cy", |costs| costs["Cy"]), ("Ir", |costs| costs["Ir"]), ("formula", harness_formula)];

/// What benchmark harnesses make of Cachegrind's counts: L1 hits + 5 LL hits + 35 RAM hits.
fn harness_formula(costs: &Costs) -> u64 {
    let sum = |events: [&str; 3]| events.map(|event| costs[event]).iter().sum::<u64>();
    sum(["Ir", "Dr", "Dw"]) + 4 * sum(["I1mr", "D1mr", "D1mw"]) + 30 * sum(["ILmr", "DLmr", "DLmw"])
}

pub(crate) struct Row<'a> {
    pub(crate) case: &'a Case,
    pub(crate) native: u64,
    pub(crate) costs: Costs,
}

impl Row<'_> {
    /// In percent of the native cycles.
    fn error(&self, estimator: Estimator) -> f64 {
        100.0 * (estimator(&self.costs) as f64 / self.native as f64 - 1.0)
    }

    fn print(&self) {
        let name = format!("{}{}", self.case.name, if self.case.held_out { " *" } else { "" });
        print!("{name:<32}{:>12}", self.native);
        ESTIMATORS.iter().for_each(|&(_, estimator)| print!("{:>+8.0}%", self.error(estimator)));
        let share = |event: &str| 100 * self.costs[event] / self.native.max(1);
        println!("{:>9}%{:>6}%{:>8}%", share("CyExec"), share("CyMem"), share("CyBranch"));
    }
}

pub(crate) fn print<'a>(rows: impl Iterator<Item = Row<'a>>) {
    println!("Errors, then the parts of Cy, in percent of native cycles. * is held out.\n");
    println!("{:38}native       Cy       Ir  formula    CyExec  CyMem CyBranch", "");
    let rows = Vec::from_iter(rows.inspect(Row::print));

    println!("\nMedian / 90th percentile of the error\n");
    println!("{:<20}{:>6}{:>15}{:>15}{:>15}", "", "cases", "Cy", "Ir", "formula");
    for (set, held_out) in [("tuned", false), ("held-out", true)] {
        let rows = || rows.iter().filter(|row| row.case.held_out == held_out);
        let is_kernel = |row: &&Row| matches!(row.case.subject, Subject::Kernel(_));
        print_errors(&format!("{set} kernels"), rows().filter(is_kernel).collect());
        print_errors(&format!("{set} programs"), rows().filter(|row| !is_kernel(row)).collect());
        print_errors(&format!("{set}, all"), rows().collect());
    }
    print_errors("all", rows.iter().collect());
    print_pairs(&rows);
}

fn print_errors(label: &str, rows: Vec<&Row>) {
    if rows.is_empty() {
        return;
    }
    print!("{label:<20}{:>6}", rows.len());
    for (_, estimator) in ESTIMATORS {
        let mut errors = Vec::from_iter(rows.iter().map(|row| row.error(estimator).abs()));
        errors.sort_by(f64::total_cmp);
        let percentile = |percent: usize| errors[(errors.len() * percent).div_ceil(100) - 1];
        print!("{:>15}", format!("{:.0}% / {:.0}%", percentile(50), percentile(90)));
    }
    println!();
}

fn print_pairs(rows: &[Row]) {
    let jobs = rows.chunk_by(|a, b| a.case.job() == b.case.job());
    let pairs = Vec::from_iter(jobs.filter_map(|ways| {
        let faster = ways.iter().min_by_key(|row| row.native)?;
        let slower = ways.iter().max_by_key(|row| row.native)?;
        (slower.native as f64 >= CLEAR_DIFFERENCE * faster.native as f64)
            .then_some((faster, slower))
    }));
    let held_out = pairs.iter().filter(|(faster, _)| faster.case.held_out).count();
    println!(
        "\nOf {} pairs that differ by 20% or more, {held_out} of them held out\n",
        pairs.len()
    );
    for (name, estimator) in ESTIMATORS {
        let wrong = pairs.iter().filter(|(a, b)| estimator(&a.costs) >= estimator(&b.costs));
        let wrong = Vec::from_iter(wrong.map(|(faster, _)| faster.case.job()));
        let misses = if wrong.is_empty() { "none".to_owned() } else { wrong.join(", ") };
        println!("{name} picks the faster in {}; wrong: {misses}", pairs.len() - wrong.len());
    }
}
