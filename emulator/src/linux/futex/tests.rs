use std::cell::RefCell;

use super::*;

const FIRST: GuestAddr = GuestAddr(0x100);
const SECOND: GuestAddr = GuestAddr(0x200);
const NULL: GuestAddr = GuestAddr(0);

/// Words that are 0 until they are set. Only `SECOND` is shared.
#[derive(Default)]
struct Memory {
    words: RefCell<BTreeMap<GuestAddr, u64>>,
    woken_in_host: RefCell<Vec<GuestAddr>>,
}

impl Memory {
    fn with(words: &[(GuestAddr, u64)]) -> Self {
        Self { words: RefCell::new(words.iter().copied().collect()), ..Self::default() }
    }
}

impl FutexMemory for Memory {
    fn word(&self, address: GuestAddr) -> SysResult<u32> {
        self.pointer(address).map(|word| word as u32)
    }

    fn set_word(&self, address: GuestAddr, value: u32) -> SysResult<()> {
        self.words.borrow_mut().insert(address, value.into());
        Ok(())
    }

    fn pointer(&self, address: GuestAddr) -> SysResult {
        Ok(self.words.borrow().get(&address).copied().unwrap_or(0))
    }

    fn is_shared(&self, address: GuestAddr) -> bool {
        address == SECOND
    }

    fn wake_in_host(&self, address: GuestAddr) {
        self.woken_in_host.borrow_mut().push(address);
    }
}

/// Threads 1, 2 and so on, with the ids 101, 102 and so on, wait in this order.
fn waiting(waits: impl IntoIterator<Item = FutexWait>) -> Futexes {
    let mut futexes = Futexes::default();
    for (wait, number) in waits.into_iter().zip(1..) {
        futexes.wait(ThreadId(number), 100 + number, wait);
    }
    futexes
}

fn word(address: GuestAddr, bitset: u32) -> FutexWait {
    FutexWait::Word { address, bitset }
}

fn woken(futexes: &mut Futexes) -> Vec<u32> {
    std::iter::from_fn(|| futexes.take_woken()).map(|woken| woken.thread.0).collect()
}

#[test]
fn the_oldest_waiters_with_a_matching_bit_are_woken() {
    let mut futexes = waiting([1, 2, 3, 3, 3].map(|bitset| word(FIRST, bitset)));
    futexes.cancel(ThreadId(3));
    assert_eq!(futexes.wake(SECOND, 9, ANY_BITS), 0);
    assert_eq!(futexes.wake(FIRST, 2, 2), 2);
    assert_eq!(woken(&mut futexes), [2, 4]);
    futexes.wake(FIRST, 9, ANY_BITS);
    assert_eq!(woken(&mut futexes), [1, 5]);
}

#[test]
fn a_wait_on_several_ends_once_and_says_which() {
    let mut futexes = waiting([FutexWait::Vector(vec![FIRST, SECOND, SECOND])]);
    assert_eq!(futexes.wake(SECOND, 9, ANY_BITS), 1);
    assert_eq!(futexes.take_woken(), Some(Woken { thread: ThreadId(1), result: 1 }));
    assert_eq!(futexes.wake(FIRST, 9, ANY_BITS), 0);
}

#[test]
fn requeued_waiters_go_behind_those_that_were_there() {
    let mut futexes = waiting([FIRST, FIRST, FIRST, SECOND].map(|at| word(at, ANY_BITS)));
    let request = Requeue { from: FIRST, to: SECOND, wakes: 1, moves: 1, is_lock: false };
    assert_eq!(futexes.requeue(request, &Memory::default(), |_| true), Ok(2));
    futexes.wake(SECOND, 9, ANY_BITS);
    assert_eq!(woken(&mut futexes), [1, 4, 2]);
}

#[test]
fn a_lock_passes_to_its_first_waiter() {
    let memory = Memory::default();
    assert_eq!(try_lock(FIRST, 7, &memory, |_| true), Ok(true));
    assert_eq!(try_lock(FIRST, 7, &memory, |_| true), Err(Errno::EDEADLK));
    assert_eq!(try_lock(FIRST, 101, &memory, |_| false), Err(Errno::ESRCH));
    assert_eq!(try_lock(FIRST, 101, &memory, |_| true), Ok(false));
    let mut futexes = waiting([FutexWait::Lock { address: FIRST }]);
    assert_eq!(futexes.unlock(FIRST, 8, &memory), Err(Errno::EPERM));
    futexes.unlock(FIRST, 7, &memory).unwrap();
    assert_eq!((woken(&mut futexes), memory.word(FIRST)), (vec![1], Ok(101 | FUTEX_WAITERS)));
}

#[test]
fn of_those_requeued_to_a_free_lock_one_takes_it() {
    let memory = Memory::default();
    let mut futexes = waiting(vec![FutexWait::Requeue { address: FIRST, lock: SECOND }; 2]);
    let request = Requeue { from: FIRST, to: SECOND, wakes: 1, moves: 9, is_lock: true };
    assert_eq!(futexes.requeue(request, &memory, |_| true), Ok(2));
    assert_eq!(woken(&mut futexes), [1]);
    futexes.unlock(SECOND, 101, &memory).unwrap();
    assert_eq!(woken(&mut futexes), [2]);
}

#[test]
fn a_dying_thread_abandons_its_robust_mutexes_even_in_a_circular_list() {
    let (head, entry) = (GuestAddr(0x1000), GuestAddr(0x80));
    let held = u64::from(7 | FUTEX_WAITERS);
    let memory = Memory::with(&[
        (head, entry.0),
        (head + 8, FIRST - entry),
        (entry, entry.0),
        (FIRST, held),
    ]);
    let mut futexes = waiting([word(FIRST, ANY_BITS), word(FIRST, ANY_BITS)]);
    futexes.release_all(7, head, NULL, &memory);
    assert_eq!(memory.word(FIRST), Ok(FUTEX_WAITERS | FUTEX_OWNER_DIED));
    assert_eq!(woken(&mut futexes), [1]);
}

#[test]
fn a_dying_thread_passes_on_its_locks_and_tells_a_joiner_in_another_process() {
    let memory = Memory::with(&[(FIRST, 7), (SECOND, 7)]);
    let mut futexes = waiting([FutexWait::Lock { address: FIRST }]);
    futexes.release_all(7, NULL, SECOND, &memory);
    assert_eq!(memory.word(FIRST), Ok(101 | FUTEX_WAITERS | FUTEX_OWNER_DIED));
    assert_eq!(woken(&mut futexes), [1]);
    assert_eq!((memory.word(SECOND), memory.woken_in_host.take()), (Ok(0), vec![SECOND]));
}
