//! The section that adds an account to each thread profile.

use super::stacks::Stacks;
use super::wire::{Section, put, take};
use crate::Measurements;
use crate::measurements::{Account, ThreadProfile, WaitKind};

/// Each with the kinds of its profile's waits, and the stacks of its own sites.
pub(super) struct Accounts(Vec<(Account, Vec<WaitKind>)>, Stacks);

impl Accounts {
    pub(super) fn of(measurements: &Measurements) -> Self {
        let kinds = |run: &ThreadProfile| run.waits.iter().map(|wait| wait.kind).collect();
        let runs = measurements.thread_profiles.iter();
        let mut rows: Vec<_> = runs.map(|run| (run.account.clone(), kinds(run))).collect();
        let sites = rows.iter_mut().flat_map(|row| row.0.sites_mut());
        let stacks = Stacks(sites.map(|site| site.stack.clone()).collect());
        Self(rows, stacks)
    }

    pub(super) fn give_to(self, measurements: &mut Measurements) -> Option<()> {
        let (Self(rows, Stacks(stacks)), runs) = (self, &mut measurements.thread_profiles);
        (rows.len() == runs.len()).then_some(())?;
        let mut stacks = stacks.into_iter();
        for (run, (account, kinds)) in runs.iter_mut().zip(rows) {
            run.account = account;
            run.waits.iter_mut().zip(kinds).for_each(|(wait, kind)| wait.kind = kind);
            for site in run.account.sites_mut() {
                site.stack = stacks.next()?;
            }
        }
        Some(())
    }

    /// For a part without this section.
    pub(super) fn estimate(measurements: &mut Measurements) {
        for run in &mut measurements.thread_profiles {
            if run.account == Account::default() {
                run.account = Account::estimated(run);
            }
        }
    }
}

impl Section for Accounts {
    fn encode(&self, out: &mut Vec<u8>) {
        put(out, &self.0);
        self.1.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self(take(input)?, Stacks::decode(input)?))
    }
}
