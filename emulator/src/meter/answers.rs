//! Calls that generated code answers as it did the last time, without running them or leaving.
//!
//! It reads and writes the guest's memory for that without checks. So the addresses are tried when an
//! answer is added, and every answer is withdrawn before mappings can change or another thread runs.

use emul_cachesim::{Instructions, Ticks};
use emul_callgraph::FunctionId;

use super::Meter;
use crate::linux::GuestMemory;
use crate::{AnsweredCalls, GuestAddr, StandingAnswer};

const MOST_ANSWERS: usize = 8;

/// 32 bits of the guest's memory. A list of them ends at one without an address.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Word {
    pub address: u64,
    pub value: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Answer {
    pub function: u32,
    pub label: u32,
    /// How many more times it may be given, and how many the tool has not heard of.
    pub left: u64,
    pub given: u64,
    pub stack_pointer: u64,
    pub return_address: u64,
    pub arguments: [u64; StandingAnswer::MOST_ARGUMENTS],
    pub result: u64,
    /// Lists of [`Word`]s: those that must be unchanged, and those to write.
    pub inputs: u64,
    pub outputs: u64,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct AnswerTable {
    /// The clock at the last answer, and how far it must move on before the next.
    pub last: Ticks,
    pub pause: Ticks,
    pub answers: [Answer; MOST_ANSWERS],
}

#[derive(Default)]
pub(super) struct Answers {
    table: Box<AnswerTable>,
    /// What the lists of each answer point into.
    words: [Vec<Word>; MOST_ANSWERS],
    /// Whether any answer may be left, or have been given.
    is_in_use: bool,
}

impl Meter {
    /// The address of the [`AnswerTable`].
    pub(crate) fn answer_table(&mut self) -> u64 {
        &raw mut *self.answers.table as u64
    }

    /// Does nothing if there is no room, or an address cannot be used.
    pub(crate) fn add_answer(&mut self, call: &StandingAnswer, memory: &dyn GuestMemory) {
        let Answers { table, words, is_in_use } = &mut self.answers;
        let is_free = |it: &Answer| it.left == 0 && it.given == 0;
        let (Some(index), false) = (table.answers.iter().position(is_free), self.plan.parallel)
        else {
            return;
        };
        let (mut return_address, words) = ([0; 8], &mut words[index]);
        if memory.read(call.stack_pointer, &mut return_address).is_err() {
            return;
        }
        words.clear();
        for addresses in [&call.inputs, &call.outputs] {
            for &address in addresses {
                let mut bytes = [0; 4];
                if address == GuestAddr(0) || memory.read(address, &mut bytes).is_err() {
                    return;
                }
                words.push(Word { address: address.0, value: u32::from_le_bytes(bytes) });
            }
            words.push(Word::default());
        }
        let FunctionId(function) = call.function;
        table.answers[index] = Answer {
            function,
            label: call.label,
            left: call.times,
            given: 0,
            stack_pointer: call.stack_pointer.0,
            return_address: u64::from_le_bytes(return_address),
            arguments: call.arguments,
            result: call.result,
            inputs: words.as_ptr() as u64,
            outputs: words[call.inputs.len() + 1..].as_ptr() as u64,
        };
        (table.pause, *is_in_use) = (Instructions(call.pause).ticks(), true);
    }

    /// The pause before the next answer begins now.
    pub(crate) fn delay_answers(&mut self) {
        self.answers.table.last = self.clock.ticks();
    }

    #[inline]
    pub(crate) fn withdraw_answers(&mut self) {
        if self.answers.is_in_use {
            self.answers.table.answers.iter_mut().for_each(|answer| answer.left = 0);
        }
    }

    pub(crate) fn take_answered(&mut self) -> AnsweredCalls {
        let Answers { table, is_in_use, .. } = &mut self.answers;
        if !*is_in_use {
            return AnsweredCalls::default();
        }
        *is_in_use = table.answers.iter().any(|answer| answer.left > 0);
        let given = table.answers.iter_mut().filter(|answer| answer.given > 0);
        AnsweredCalls {
            counts: given.map(|it| (it.label, std::mem::take(&mut it.given))).collect(),
            since_last: self.clock.ticks().wrapping_sub(table.last).instructions().0,
        }
    }
}
