//! Carries an order from outside the run to one of its processes, and the reply back.
//!
//! There is one mailbox in a run. Askers take turns by a record lock, and one word says whose the
//! contents are, so a process sees an order by a single load.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{MAILBOX, Roster, SLOTS};
use crate::execution::Order;

/// The words are the state, the length of the contents, and the contents.
pub(super) const WORDS: usize = 2 + (64 << 10) / 8;

/// Each but the first is for the process in one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Mail {
    Empty,
    Posted(usize),
    Taken(usize),
    Answered(usize),
}

impl Mail {
    fn encode(self) -> u64 {
        (match self {
            Self::Empty => 0,
            Self::Posted(slot) => slot << 2 | 1,
            Self::Taken(slot) => slot << 2 | 2,
            Self::Answered(slot) => slot << 2 | 3,
        }) as u64
    }
}

/// The side of the process that is asked.
impl Roster {
    pub(in crate::linux) fn is_asked(&self) -> bool {
        self.slot.is_some_and(|slot| self.mail() == Mail::Posted(slot))
    }

    pub(in crate::linux) fn take_order(&self) -> Option<Order> {
        let slot = self.slot?;
        let is_taken = self.change_mail(Mail::Posted(slot), Mail::Taken(slot));
        is_taken.then(|| postcard::from_bytes(&self.contents()).unwrap_or(Order::Status))
    }

    pub(in crate::linux) fn reply(&self, reply: &Result<String, String>) {
        if let Some(slot) = self.slot.filter(|&slot| self.mail() == Mail::Taken(slot)) {
            let (Ok(text) | Err(text)) = reply;
            self.set_contents(&[&[reply.is_ok().into()], text.as_bytes()].concat());
            self.change_mail(Mail::Taken(slot), Mail::Answered(slot));
        }
    }
}

/// The asker's side, and what both need.
impl Roster {
    /// Says whether this process is now the only asker, which it stays until it closes the file.
    pub(in crate::linux) fn lock_mailbox(&self) -> bool {
        self.lock(libc::F_SETLK, libc::F_WRLCK, SLOTS..SLOTS + 1).is_some()
    }

    pub(in crate::linux) fn mail(&self) -> Mail {
        let word = self.mailbox()[0].load(SeqCst) as usize;
        [Mail::Empty, Mail::Posted(word >> 2), Mail::Taken(word >> 2), Mail::Answered(word >> 2)]
            [word & 3]
    }

    pub(in crate::linux) fn change_mail(&self, from: Mail, to: Mail) -> bool {
        self.mailbox()[0].compare_exchange(from.encode(), to.encode(), SeqCst, SeqCst).is_ok()
    }

    pub(in crate::linux) fn write_order(&self, order: &Order) {
        self.set_contents(&postcard::to_stdvec(order).expect("an order has no list"));
    }

    pub(in crate::linux) fn read_reply(&self) -> Result<String, String> {
        let contents = self.contents();
        let text = String::from_utf8_lossy(contents.get(1..).unwrap_or_default()).into_owned();
        if contents.first() == Some(&1) { Ok(text) } else { Err(text) }
    }

    fn contents(&self) -> Vec<u8> {
        let bytes = self.mailbox()[2..].iter().flat_map(|word| word.load(SeqCst).to_le_bytes());
        bytes.take(self.mailbox()[1].load(SeqCst) as usize).collect()
    }

    /// What does not fit is cut off.
    fn set_contents(&self, bytes: &[u8]) {
        self.mailbox()[1].store(bytes.len() as u64, SeqCst);
        for (word, chunk) in self.mailbox()[2..].iter().zip(bytes.chunks(8)) {
            word.store(chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), SeqCst);
        }
    }

    fn mailbox(&self) -> &[AtomicU64] {
        &self.shared[MAILBOX..]
    }
}
