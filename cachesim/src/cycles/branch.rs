//! `CyBranch`: a branch predictor that generated code runs in about 20 instructions, and that
//! knows nothing of where code lies. This is its layout and its plain version.
//!
//! Each block that ends in a branch is a *site*, with state of its own. All sites share the
//! *path*, a hash of the last 16 branches, and two *memos* of what happened on each path. A site's
//! place in those comes from its signature, never from its address.
//!
//! A conditional branch that has gone one way 128 times running is *steady*: while it keeps to that
//! it is predicted, and stays out of the path. For any other there is a contest between the site's
//! bias and a tagged two-bit counter in the memo, which [`contest`] decides. Generated code looks
//! that up in a table, so that the host has no branch of its own to mispredict.
//!
//! An indirect branch is steady after 8 jumps to one target. Otherwise the memo holds its last
//! target on this path. Targets are only compared. The path gets their *names*, which come from the
//! site that first went there and from how many targets it had had before.

use super::mix;
use crate::{CoreTables, TableLayout};

const MOST_BIAS: u8 = 7;
const MOST_DOUBT: u8 = 3;
/// The bits of a memo's entry that are its counter. The rest are its tag.
const COUNTER: u8 = 3;
const STATES: u32 = (MOST_BIAS as u32 + 1) * (MOST_DOUBT as u32 + 1);
/// Later sites share the state of earlier ones.
const SITES: u32 = 1 << 20;
const SITE_SIZE: u32 = 8;

/// Where the predictor's tables are.
impl TableLayout {
    /// `u8` each: a tag and a counter.
    pub const OUTCOME_MEMO: u32 = Self::PREDICTOR;
    pub const OUTCOME_MEMO_BITS: u32 = 16;
    /// `u32` each: the low half of a target.
    pub const TARGET_MEMO: u32 = Self::OUTCOME_MEMO + (1 << Self::OUTCOME_MEMO_BITS);
    pub const TARGET_MEMO_BITS: u32 = 14;
    /// Pairs of `u32`, a target and its name, found by linear probing. It never fills.
    pub const NAMES: u32 = Self::TARGET_MEMO + (4 << Self::TARGET_MEMO_BITS);
    pub const NAME_BITS: u32 = 15;
    pub const NAME_MULTIPLIER: u32 = 0x9e37_79b1;
    /// `u32`: how many targets have names. Those after [`Self::MOST_NAMES`] are all named 0.
    pub const NAMED: u32 = Self::NAMES + (8 << Self::NAME_BITS);
    pub const MOST_NAMES: u32 = 3 << (Self::NAME_BITS - 2);
    const CONTESTS: u32 = Self::NAMED + 64;
    const SITES: u32 = Self::CONTESTS + 2 * STATES * 256 * 4;
    pub(crate) const PREDICTOR_END: u32 = Self::SITES + SITES * SITE_SIZE;

    /// [`contest`] as a table of `u32`. The bytes of the index are the memo's entry XOR the site's
    /// tag, and the site's state. Those of the result are the change to the entry, the next state,
    /// and 1 for a misprediction.
    pub fn contests(taken: bool) -> u32 {
        Self::CONTESTS + u32::from(taken) * STATES * 256 * 4
    }
}

/// A branch, as the predictor knows it. Functions that give a `u32` place give it in the tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchSite {
    place: u32,
    signature: u64,
    /// It goes backwards, so its streak is the trip count of a loop and helps to predict it.
    pub closes_loop: bool,
}

impl BranchSite {
    pub const STEADY: u8 = 128;
    pub const STEADY_TARGET: u8 = 8;
    /// After this many repeats a target is predicted even on a new path.
    pub const LIKELY_TARGET: u8 = 2;

    /// `number` is any that no other site has.
    pub fn new(number: u32, signature: u64, closes_loop: bool) -> Self {
        let place = TableLayout::SITES + number % SITES * SITE_SIZE;
        Self { place, signature: mix(signature, 1), closes_loop }
    }

    /// `u32`: the low half of the last target.
    pub fn target(self) -> u32 {
        self.place
    }

    /// `u8`: how many times running that was repeated.
    pub fn repeats(self) -> u32 {
        self.place + 4
    }

    /// `u16`: how many targets it has named.
    pub fn named(self) -> u32 {
        self.place + 6
    }

    /// `u16`: its high byte is a conditional branch's bias and doubt.
    pub fn state(self) -> u32 {
        self.place + 4
    }

    /// `u8`: how many times running it has gone this way, counted from [`Self::streak_start`].
    pub fn streak(self, taken: bool) -> u32 {
        self.place + 6 + u32::from(taken)
    }

    /// Chosen so that a new site, which is all zeros, is steadily not taken.
    pub fn streak_start(taken: bool) -> u8 {
        if taken { 0 } else { Self::STEADY }
    }

    pub fn streak_end(taken: bool) -> u8 {
        Self::streak_start(!taken)
    }

    /// The top bits of the path times this are the site's place in a memo.
    pub fn multiplier(self) -> u32 {
        self.signature as u32 | 1
    }

    /// What an outcome adds to four times the path.
    pub fn step(self, taken: bool) -> u32 {
        (self.signature >> 33) as u32 & !1 | u32::from(taken)
    }

    /// Never that of an empty entry.
    pub fn tag(self) -> u8 {
        ((self.signature >> 24) as u8 | 0x80) & !COUNTER
    }
}

/// Gives the entry, the state, and whether the prediction was wrong. The entry's tag is XORed with
/// the site's, so it is zero if they match.
fn contest(entry: u8, state: u8, taken: bool) -> (u8, u8, bool) {
    const NEW_BIAS: u8 = MOST_BIAS / 2;
    let toward = |up: bool, count: u8, most: u8| match up {
        true => most.min(count + 1),
        false => count.saturating_sub(1),
    };
    let (bias, mut doubt) = (state & MOST_BIAS ^ NEW_BIAS, state / (MOST_BIAS + 1));
    let (by_bias, by_memo) = (bias > MOST_BIAS / 2, entry > COUNTER / 2);
    let (is_known, is_weak) = (entry <= COUNTER, entry != 0 && entry != COUNTER);
    let trusts_memo = is_known && (!is_weak || doubt <= MOST_DOUBT / 2);
    // A weak counter is a new pattern or one odd outcome. The doubt learns which is usual here.
    if is_known && is_weak && by_memo != by_bias {
        doubt = toward(by_memo != taken, doubt, MOST_DOUBT);
    }
    let entry = match is_known {
        true => toward(taken, entry, COUNTER),
        false if by_bias != taken => COUNTER / 2 + u8::from(taken),
        false => entry,
    };
    let state = doubt * (MOST_BIAS + 1) + (toward(taken, bias, MOST_BIAS) ^ NEW_BIAS);
    (entry, state, taken != if trusts_memo { by_memo } else { by_bias })
}

impl CoreTables {
    /// Fills in the table that generated code needs to predict.
    pub fn tabulate_contests(&mut self) {
        for taken in [false, true] {
            for index in 0..STATES * 256 {
                let [entry, state, ..] = index.to_le_bytes();
                let (next, state, is_wrong) = contest(entry, state, taken);
                let result = [next ^ entry, state, is_wrong.into(), 0];
                self.set(TableLayout::contests(taken) + 4 * index, result);
            }
        }
    }

    /// Runs the cycle model's predictor on a conditional branch, and says whether it was wrong.
    #[inline]
    pub fn misses_direction(&mut self, site: BranchSite, taken: bool) -> bool {
        let ([streak], trips) = (self.get(site.streak(taken)), self.trips(site));
        if streak == BranchSite::streak_end(taken) {
            return false;
        }
        self.set(site.streak(taken), [streak.wrapping_add(1)]);
        self.set(site.streak(!taken), [BranchSite::streak_start(!taken)]);
        let path = self.word(TableLayout::PATH);
        self.set(TableLayout::PATH, (path << 2).wrapping_add(site.step(taken)).to_le_bytes());
        let index = top_bits(path, site.multiplier(), TableLayout::OUTCOME_MEMO_BITS);
        let trips = if site.closes_loop { trips } else { 0 };
        let place = TableLayout::OUTCOME_MEMO + (index ^ u32::from(trips));
        let ([entry], [_, state]) = (self.get(place), self.get(site.state()));
        let (entry, state, is_wrong) = contest(entry ^ site.tag(), state, taken);
        self.set(place, [entry ^ site.tag()]);
        self.set(site.state() + 1, [state]);
        // No predictor counts the trips of a long loop.
        is_wrong || trips >= BranchSite::STEADY && !taken
    }

    /// How many times running a conditional branch has been taken, up to [`BranchSite::STEADY`].
    #[inline]
    pub fn trips(&self, site: BranchSite) -> u8 {
        u8::from_le_bytes(self.get(site.streak(true)))
    }

    /// The same as [`Self::misses_direction`] for an indirect branch.
    #[inline]
    pub fn misses_target(&mut self, site: BranchSite, target: u64) -> bool {
        let (target, [repeats]) = (target as u32, self.get(site.repeats()));
        let repeats = match self.word(site.target()) == target {
            true if repeats == BranchSite::STEADY_TARGET => return false,
            true => repeats.wrapping_add(1),
            false => 0,
        };
        self.set(site.target(), target.to_le_bytes());
        self.set(site.repeats(), [repeats]);
        let (path, name) = (self.word(TableLayout::PATH), self.name(site, target));
        self.set(TableLayout::PATH, (path << 2).wrapping_add(name).to_le_bytes());
        let index = top_bits(path, site.multiplier(), TableLayout::TARGET_MEMO_BITS);
        let last = self.word(TableLayout::TARGET_MEMO + 4 * index);
        self.set(TableLayout::TARGET_MEMO + 4 * index, target.to_le_bytes());
        last != target && repeats < BranchSite::LIKELY_TARGET
    }

    fn name(&mut self, site: BranchSite, target: u32) -> u32 {
        let first = top_bits(target, TableLayout::NAME_MULTIPLIER, TableLayout::NAME_BITS);
        let mut places =
            (first..).map(|index| TableLayout::NAMES + index % (1 << TableLayout::NAME_BITS) * 8);
        let place = places.find(|&place| [target, 0].contains(&self.word(place)));
        let (place, named) = (place.expect("it never fills"), self.word(TableLayout::NAMED));
        if self.word(place) != target && named < TableLayout::MOST_NAMES {
            let number = u16::from_le_bytes(self.get(site.named())).wrapping_add(1);
            self.set(site.named(), number.to_le_bytes());
            self.set(TableLayout::NAMED, (named + 1).to_le_bytes());
            self.set(place, target.to_le_bytes());
            self.set(place + 4, site.multiplier().wrapping_mul(number.into()).to_le_bytes());
        }
        self.word(place + 4)
    }

    fn word(&self, place: u32) -> u32 {
        u32::from_le_bytes(self.get(place))
    }
}

fn top_bits(value: u32, multiplier: u32, bits: u32) -> u32 {
    value.wrapping_mul(multiplier) >> (u32::BITS - bits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Caches;

    /// The mispredictions for each of 10,000 rounds, after as many to learn from. A round is given
    /// its number and a random one.
    fn rate(mut round: impl FnMut(&mut CoreTables, u64, u64) -> u32) -> f64 {
        let mut tables = CoreTables::new(&Caches::default());
        let wrong = Vec::from_iter((0..20_000).map(|n| round(&mut tables, n, mix(mix(n, 1), 2))));
        f64::from(wrong[10_000..].iter().sum::<u32>()) / 10_000.0
    }

    fn site(number: u32) -> BranchSite {
        BranchSite::new(number, number.into(), false)
    }

    #[test]
    fn a_random_branch_is_missed_about_as_often_as_it_goes_its_rarer_way() {
        for (odds, expected) in [(2, 0.45..0.55), (8, 0.12..0.16), (64, 0.013..0.02)] {
            let rate =
                rate(|it, _, random| it.misses_direction(site(1), random % odds == 0).into());
            assert!(expected.contains(&rate), "1 in {odds}: {rate}");
        }
    }

    #[test]
    fn a_branch_that_follows_from_the_one_before_is_mostly_learnt() {
        let rate = rate(|tables, _, random| {
            tables.misses_direction(site(1), random % 2 == 0);
            tables.misses_direction(site(2), random % 2 == 1).into()
        });
        assert!(rate < 0.02, "{rate}");
    }

    #[test]
    fn the_end_of_a_loop_is_foreseen_unless_the_loop_is_long() {
        let latch = BranchSite::new(1, 1, true);
        for (trips, expected) in [(3, 0.0), (100, 0.0), (200, 1.0)] {
            let trip =
                |it: &mut CoreTables, trip| u32::from(it.misses_direction(latch, trip < trips));
            assert_eq!(
                rate(|it, _, _| (1..=trips).map(|n| trip(it, n)).sum()),
                expected,
                "{trips}"
            );
        }
    }

    #[test]
    fn targets_are_missed_alike_wherever_they_lie() {
        let dispatch = |spacing: u64, choice: fn(u64, u64) -> u64| {
            rate(|it, n, random| {
                it.misses_target(site(1), spacing * (1 + choice(n, random))).into()
            })
        };
        assert_eq!(dispatch(16, |n, _| n * n % 37), 0.0);
        let [near, far] = [16, 1 << 17].map(|spacing| dispatch(spacing, |_, random| random % 300));
        assert!(near == far && near > 0.99, "{near} and {far}");
        assert_eq!(dispatch(1, |_, random| random % 100_000).round(), 1.0, "more than have names");
    }
}
