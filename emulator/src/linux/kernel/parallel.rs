//! Sends threads off to run at once, each on its own carrier, and brings them back.
//!
//! Such a thread executes guest code and nothing else. For a system call or a signal it halts, and
//! has a turn as any other does. So the rest of the kernel only has to stop the threads whose
//! registers it needs, or whose memory must hold still.

use super::Kernel;
use crate::ThreadId;
use crate::linux::thread::Whereabouts;

impl Kernel<'_> {
    pub(in crate::linux) fn can_send_off(&mut self) -> bool {
        let thread = self.threads.current();
        self.threads.count() > 1
            && !thread.carrier.is_vfork_child()
            && !thread.is_at_restarted_call()
            && self.executor.can_send_off(thread.id)
    }

    /// Ends the current thread's turn.
    pub(in crate::linux) fn send_off(&mut self) {
        let thread = self.threads.current_mut();
        let yields = std::mem::take(&mut thread.is_yielding);
        self.executor.send_off(thread.id, &thread.registers, thread.carrier, yields);
        thread.whereabouts = Whereabouts::Away;
        self.scheduler.send_off();
    }

    /// If the thread is away, halts it. Its next turn begins with what it halted for.
    pub(in crate::linux) fn bring_back(&mut self, id: ThreadId) {
        let thread = &mut self.threads[id];
        if thread.whereabouts == Whereabouts::Away {
            let (registers, cpu_time) = self.executor.bring_back(id, &self.memory);
            (thread.registers, thread.whereabouts) = (registers, Whereabouts::Back);
            thread.cpu_time += cpu_time;
            self.scheduler.take_back(id);
        }
    }

    /// No other thread runs until the current one's turn is over.
    pub(in crate::linux) fn bring_all_back(&mut self) {
        if !self.scheduler.is_any_away() {
            return;
        }
        let away = self.threads.iter().filter(|thread| thread.whereabouts == Whereabouts::Away);
        let away = away.inspect(|thread| thread.carrier.recall()).map(|thread| thread.id);
        Vec::from_iter(away).into_iter().for_each(|id| self.bring_back(id));
    }
}
