//! The order in which the processes of a deterministic run take turns, and the clock that they share.
//!
//! One process *holds the turn*, and only it runs guest code or makes the guest's calls. Each has a
//! *seat* in shared memory, which says when it is next due. Whoever has the turn passes it to the
//! seat that [`Rota::choose`] names, and that depends on nothing but the seats.
//!
//! A process whose threads all wait is not woken by the host. It gets the turn for a *look*, in
//! which it tries their calls again, whenever a call has been made anywhere since its last. A look
//! that finds nothing changes nothing, so it is harmless to have more of them in some runs.
//!
//! There is no lock, since any process can be killed or stopped. The turn moves by one
//! compare-and-swap, and [`watch`] takes it away from a holder that cannot go on.
//!
//! A *stray* is a process of the run that takes no turns, such as a native program. Once there has
//! been one, anything may happen at any time, so all waits pass in real time.

mod order;
pub(in crate::linux) mod watch;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::Duration;

use super::channels::{self, Channels};
use crate::linux::resume::RotaLink;
use crate::linux::{SharedCounters, host};

/// The most cycles that a process runs before others get their turn: a millisecond. Passing the
/// turn can take as long as that does to simulate, on a busy host.
pub(in crate::linux) const QUANTUM: u64 = 3_000_000;
const SEATS: usize = 1 << 12;
/// The kernel's `PID_MAX_LIMIT`.
const PIDS: usize = 1 << 22;
const NOBODY: u64 = u64::MAX;

/// What the whole run shares. Times are in cycles.
#[derive(Clone, Copy)]
enum Word {
    Holder,
    /// What the holder is doing, as an [`Activity`].
    Activity,
    /// Counts what may have ended a wait.
    Events,
    /// The furthest that any thread has come, which is what the guest's clocks say.
    Clock,
    /// The time of the thread that ran last.
    Present,
    /// How many seats are taken, and how many ever were at once.
    Members,
    SeatsUsed,
    /// Counts the turns in which guest code ran.
    Turns,
    /// When waiting processes next get a look whatever the others do, and how often they have.
    NextRound,
    Rounds,
    /// The real time since which no process could run, or 0.
    IdleSince,
    HasStrays,
    /// It is that of an MPI rank.
    IsRank,
}

#[derive(Clone, Copy)]
enum Field {
    State,
    /// The host's ids.
    Pid,
    Parent,
    /// When it is due, or its first deadline.
    Time,
    /// [`Word::Events`] at its last look, and [`Word::Turns`] when it last ran.
    Seen,
    LastTurn,
    HearsOutside,
    SleepsInKernel,
    MustLook,
    HasErrand,
    Absence,
    /// Is rung when it gets the turn.
    Bell,
}

const SEAT_WORDS: usize = Field::Bell as usize + 1;
const FIRST_SEAT: usize = Word::IsRank as usize + 1;
/// A bit for each process that has been in the run.
const FIRST_PID: usize = FIRST_SEAT + SEATS * SEAT_WORDS;
const CHANNELS: usize = FIRST_PID + PIDS / 64;
const WORDS: usize = CHANNELS + channels::WORDS;

/// The values of [`Field::State`].
const FREE: u64 = 0;
const STARTING: u64 = 1;
const READY: u64 = 2;
const WAITING: u64 = 3;
const LEAVING: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::linux) enum Activity {
    /// Running guest code, or emul's own, which waits for no other process.
    Working,
    Calling,
    /// A call by which it may stop itself.
    Signalling,
}

/// What a process tells the others before it gives up the turn.
#[derive(Clone, Copy)]
pub(in crate::linux) struct Standing {
    /// When its next thread is due, if one can run.
    pub due: Option<u64>,
    pub deadline: Option<u64>,
    /// [`Rota::events`] before it last tried its calls, if it has.
    pub seen: Option<u64>,
    /// Something outside the run could end one of its waits.
    pub hears_outside: bool,
    /// It waits in the host kernel, in a call that acts by itself once it is woken.
    pub sleeps_in_kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) struct SeatId(usize);

#[derive(Clone, Copy)]
struct Seat<'a> {
    id: SeatId,
    words: &'a [AtomicU64],
}

impl Seat<'_> {
    fn get(self, field: Field) -> u64 {
        self.words[field as usize].load(SeqCst)
    }

    fn set(self, field: Field, value: impl Into<u64>) {
        self.words[field as usize].store(value.into(), SeqCst);
    }

    fn pid(self) -> i32 {
        self.get(Field::Pid) as i32
    }

    fn ring(self) {
        host::ring(&self.words[Field::Bell as usize]);
    }
}

pub(in crate::linux) struct Rota {
    shared: SharedCounters,
    own: SeatId,
    /// The time at which this process's turn is over, if it is running in one.
    turn_ends: Option<u64>,
    /// The other processes that sleep in the host kernel, as of when this one got the turn.
    sleepers: Vec<i32>,
    /// A hash of the registers at the end of the last slice.
    fingerprint: Option<u64>,
}

/// Joining and leaving.
impl Rota {
    /// One in which this process is alone.
    pub(in crate::linux) fn new(is_rank: bool) -> io::Result<Self> {
        let rota = Self::seated(SharedCounters::new(WORDS)?, SeatId(0));
        rota.reserve_seat();
        rota.seat_process(rota.own, std::process::id() as i32);
        rota.own().set(Field::State, READY);
        rota.set(Word::IsRank, is_rank);
        Ok(rota)
    }

    /// Takes the seat that the emul before an `exec` had or reserved. Ranks of an MPI job spin while
    /// they wait for each other, and taking turns would make that far too slow, so they stray.
    pub(in crate::linux) fn rejoin(link: Option<RotaLink>, is_rank: bool) -> io::Result<Self> {
        let Some(link) = link else { return Self::of_stray(is_rank) };
        let mut rota = Self::seated(SharedCounters::adopt(WORDS, link.file)?, SeatId(link.seat));
        if is_rank && rota.get(Word::IsRank) == 0 {
            rota.stray(rota.own);
            return Self::of_stray(is_rank);
        }
        Ok(Self { turn_ends: Some(0), ..rota })
    }

    /// For a process that cannot take turns with the rest of its run.
    pub(in crate::linux) fn of_stray(is_rank: bool) -> io::Result<Self> {
        Self::new(is_rank).inspect(Self::expect_stray)
    }

    fn seated(shared: SharedCounters, own: SeatId) -> Self {
        Self { shared, own, turn_ends: None, sleepers: Vec::new(), fingerprint: None }
    }

    pub(in crate::linux) fn own_seat(&self) -> SeatId {
        self.own
    }

    /// `None` if the table is in no file, and so ends at an `exec`.
    pub(in crate::linux) fn link(&self, seat: SeatId) -> Option<RotaLink> {
        Some(RotaLink { file: self.shared.inherit_across_exec()?, seat: seat.0 })
    }

    /// For a process that is about to be made. `None` if all are taken.
    pub(in crate::linux) fn reserve_seat(&self) -> Option<SeatId> {
        let claim = |seat: &Seat| {
            seat.words[Field::State as usize]
                .compare_exchange(FREE, STARTING, SeqCst, SeqCst)
                .is_ok()
        };
        let seat = (0..SEATS).map(|index| self.seat(SeatId(index))).find(claim)?;
        seat.words[Field::Pid as usize..].iter().for_each(|word| word.store(0, SeqCst));
        self.word(Word::SeatsUsed).fetch_max(seat.id.0 as u64 + 1, SeqCst);
        self.word(Word::Members).fetch_add(1, SeqCst);
        Some(seat.id)
    }

    pub(in crate::linux) fn seat_process(&self, seat: SeatId, pid: i32) {
        self.seat(seat).set(Field::Pid, pid as u64);
        self.count_in(pid);
    }

    /// Makes [`Self::has_had`] true of a process.
    pub(in crate::linux) fn count_in(&self, pid: i32) {
        self.shared[FIRST_PID + pid as usize % PIDS / 64].fetch_or(1 << (pid % 64), SeqCst);
    }

    /// In a new process.
    pub(in crate::linux) fn take_seat(&mut self, seat: SeatId) {
        (self.own, self.turn_ends) = (seat, None);
        self.seat_process(seat, std::process::id() as i32);
    }

    pub(in crate::linux) fn free_seat(&self, seat: SeatId) {
        if self.seat(seat).words[Field::State as usize].swap(FREE, SeqCst) != FREE {
            self.word(Word::Members).fetch_sub(1, SeqCst);
            self.count_event();
        }
    }

    /// From now on, something other than the holder may end a wait.
    pub(in crate::linux) fn expect_stray(&self) {
        self.set(Word::HasStrays, true);
    }

    /// Gives up the seat that is this process's, or is meant for it, although it lives on.
    pub(in crate::linux) fn stray(&mut self, seat: SeatId) {
        self.own = seat;
        self.expect_stray();
        self.free_seat(seat);
        self.hand_over();
    }

    /// This process is about to end. The next holder waits until it has.
    pub(in crate::linux) fn begin_leaving(&self) {
        self.own().set(Field::Parent, std::os::unix::process::parent_id());
        self.own().set(Field::State, LEAVING);
        self.count_event();
    }

    /// Passes the turn on for good, or else tells the holder that this process has moved.
    pub(in crate::linux) fn hand_over(&self) {
        if self.holds_turn() {
            let anyone = || self.present_seats().next().map(|seat| seat.id);
            self.move_turn(self.own.0 as u64, self.choose().or_else(anyone));
        } else if let Some(holder) = self.holder() {
            holder.ring();
        }
    }

    /// Whether there is another process to take turns with.
    pub(in crate::linux) fn has_company(&self) -> bool {
        self.get(Word::Members) > 1
    }

    pub(in crate::linux) fn has_strays(&self) -> bool {
        self.get(Word::HasStrays) != 0
    }

    /// Whether a process is or was one of the run's.
    pub(in crate::linux) fn has_had(&self, pid: u32) -> bool {
        self.shared[FIRST_PID + pid as usize % PIDS / 64].load(SeqCst) >> (pid % 64) & 1 != 0
    }

    pub(super) fn channels(&self) -> Channels<'_> {
        Channels(&self.shared[CHANNELS..])
    }
}

/// The turn.
impl Rota {
    pub(in crate::linux) fn holds_turn(&self) -> bool {
        self.get(Word::Holder) == self.own.0 as u64
    }

    /// Whether the holder may run a thread whose time is `due`. It may not if its turn is over, or
    /// if it has just been woken far ahead of another process.
    pub(in crate::linux) fn may_run(&mut self, due: u64) -> bool {
        if self.turn_ends.is_none() || (!self.has_company() && self.turn_ends <= Some(due)) {
            let end = self.first_due().map_or(due, |first| first.min(due)).saturating_add(QUANTUM);
            self.turn_ends = Some(end);
            self.own().set(Field::LastTurn, self.word(Word::Turns).fetch_add(1, SeqCst) + 1);
        }
        self.turn_ends > Some(due) || !self.has_company()
    }

    /// Ends the turn early. Gives the time at which another process is due.
    pub(in crate::linux) fn give_way(&mut self) -> Option<u64> {
        self.turn_ends = Some(0);
        self.first_due()
    }

    /// Whether two slices in a row have ended with the same registers.
    pub(in crate::linux) fn is_stuck_at(&mut self, fingerprint: Option<u64>) -> bool {
        std::mem::replace(&mut self.fingerprint, fingerprint) == fingerprint
            && fingerprint.is_some()
    }

    /// Shares how far this process has come.
    pub(in crate::linux) fn share_time(&self, clock: u64, present: u64) {
        self.word(Word::Clock).fetch_max(clock, SeqCst);
        if self.turn_ends.is_some() && self.holds_turn() {
            self.word(Word::Present).store(present, Release);
        }
    }

    /// What the clocks say, and the time of the thread that ran last.
    pub(in crate::linux) fn time(&self) -> (u64, u64) {
        (self.get(Word::Clock), self.get(Word::Present))
    }

    pub(in crate::linux) fn publish(&mut self, standing: Standing) {
        self.turn_ends = None;
        let (seat, was_starting) = (self.own(), self.own().get(Field::State) == STARTING);
        seat.set(Field::Time, standing.due.or(standing.deadline).unwrap_or(u64::MAX));
        seat.set(Field::Seen, standing.seen.unwrap_or(u64::MAX));
        seat.set(Field::HearsOutside, standing.hears_outside);
        seat.set(Field::SleepsInKernel, standing.sleeps_in_kernel);
        seat.set(Field::MustLook, false);
        seat.set(Field::Absence, false);
        seat.set(Field::State, if standing.due.is_some() { READY } else { WAITING });
        if let Some(holder) = self.holder().filter(|_| was_starting) {
            holder.ring();
        }
    }

    pub(in crate::linux) fn pass_to(&self, next: SeatId) {
        self.move_turn(self.own.0 as u64, Some(next));
    }

    /// Sleeps until this process gets the turn or a signal, or it is time to check on the holder.
    pub(in crate::linux) fn sleep(&self) {
        self.sleep_unless(self.tick(), || self.holds_turn());
    }

    pub(in crate::linux) fn events(&self) -> u64 {
        self.get(Word::Events)
    }

    /// Something has happened that may end a wait.
    pub(in crate::linux) fn count_event(&self) {
        self.word(Word::Events).fetch_add(1, SeqCst);
    }

    pub(in crate::linux) fn set_activity(&self, activity: Activity) {
        if self.holds_turn() {
            self.word(Word::Activity).store(activity as u64, Release);
        }
    }

    /// Something outside the run has happened to this process.
    pub(in crate::linux) fn ask_for_look(&self) {
        self.own().set(Field::Seen, u64::MAX);
    }

    /// Asks for the turn for work of emul's own, which the others must not run beside.
    pub(in crate::linux) fn set_errand(&self, has_errand: bool) {
        self.own().set(Field::HasErrand, has_errand);
    }

    fn sleep_unless(&self, patience: Duration, is_over: impl Fn() -> bool) -> bool {
        let bell = &self.own().words[Field::Bell as usize];
        let heard = bell.load(SeqCst);
        !is_over() && host::sleep_on(bell, heard, patience)
    }

    /// Fails if somebody else has moved it first.
    fn move_turn(&self, from: u64, to: Option<SeatId>) -> bool {
        let next = to.map_or(NOBODY, |seat| seat.0 as u64);
        let has_moved =
            self.word(Word::Holder).compare_exchange(from, next, SeqCst, SeqCst).is_ok();
        if let Some(seat) = to.filter(|_| has_moved) {
            self.seat(seat).ring();
        }
        has_moved
    }
}

impl Rota {
    fn word(&self, word: Word) -> &AtomicU64 {
        &self.shared[word as usize]
    }

    fn get(&self, word: Word) -> u64 {
        self.word(word).load(SeqCst)
    }

    fn set(&self, word: Word, value: impl Into<u64>) {
        self.word(word).store(value.into(), SeqCst);
    }

    fn seat(&self, id: SeatId) -> Seat<'_> {
        Seat { id, words: &self.shared[FIRST_SEAT + id.0 * SEAT_WORDS..][..SEAT_WORDS] }
    }

    fn own(&self) -> Seat<'_> {
        self.seat(self.own)
    }

    fn holder(&self) -> Option<Seat<'_>> {
        let holder = Some(self.get(Word::Holder)).filter(|&holder| holder != NOBODY);
        holder.map(|holder| self.seat(SeatId(holder as usize)))
    }

    fn seats(&self) -> impl Iterator<Item = Seat<'_>> {
        let used = (0..self.get(Word::SeatsUsed) as usize).map(|index| self.seat(SeatId(index)));
        used.filter(|seat| seat.get(Field::State) != FREE)
    }

    /// Those that can take the turn.
    fn present_seats(&self) -> impl Iterator<Item = Seat<'_>> {
        self.seats().filter(|seat| {
            matches!(seat.get(Field::State), READY | WAITING) && seat.get(Field::Absence) == 0
        })
    }
}
