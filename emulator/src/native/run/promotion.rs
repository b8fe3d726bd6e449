//! Has hot code translated again, as trees. This happens between two runs.

use emul_cachesim::Instructions;

use super::Run;
use crate::native::heat::Heat;
use crate::native::map::Link;
use crate::native::planner::Start;

impl Run<'_, '_> {
    /// Translates what has become hot, if it is time to look. Gives the time by which to look again.
    pub(super) fn promote_hot_code(&mut self) -> Option<Instructions> {
        let threshold = self.cache.mode.threshold().filter(|&it| it > 0)?;
        let now = self.context.meter.clock().instructions();
        let mut roots = self.cache.candidates.survey(now, threshold, self.gauges.read(self.arena));
        while let Some(root) = roots.pop().filter(|_| !self.cache.is_full()) {
            if self.cache.is_in_tree(root) {
                continue;
            }
            let heat = Heat::Follows(self.gauges.read(self.arena));
            // The next translation that is needed deals with a lack of records.
            let Ok(plan) =
                self.planner.plan(Start::Fragment(Link::to(root)), heat, self.cache, self.context)
            else {
                break;
            };
            roots.extend(plan.warm_exits.iter().rev());
            self.cache.add(plan, self.gauges, self.arena, self.context.meter);
        }
        Some(self.cache.candidates.deadline(threshold))
    }
}
