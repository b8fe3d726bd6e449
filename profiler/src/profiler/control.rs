//! What the profiler does for `emul control`, and while the guest waits.

use std::time::Instant;

use emul_emulator::GuestControl;
use emul_emulator::remote::Order;
use emul_profile::AtomicFile;

use super::Profiler;
use crate::ToolKind;
use crate::messages::{backtrace, grouped};
use crate::output::Slot;
use crate::recorder::Trigger;

impl Profiler {
    /// Gives the text for the user, or why the order was not carried out.
    pub(super) fn obey(
        &mut self,
        order: &Order,
        guest: &mut dyn GuestControl,
    ) -> Result<String, String> {
        match *order {
            Order::Status => Ok(self.status(guest)),
            Order::Backtrace => {
                let frames = backtrace(guest, &mut self.code);
                Ok(format!("  Thread {}\n{}\n", guest.thread().0, frames.join("\n")))
            }
            Order::Kill => Ok("killed".into()),
            _ if self.settings.tool == ToolKind::None => {
                Err("it counts nothing, as it runs with --tool=none".into())
            }
            Order::Dump { ref label } => self.dump_on_order(label.as_deref(), guest),
            Order::Zero => {
                self.zero(guest);
                Ok("zeroed".into())
            }
            Order::Instrument { on } => {
                let state = if on { "started" } else { "stopped" };
                if guest.is_instrumenting() == on {
                    return Ok(format!("already {state}"));
                }
                self.set_instrumenting(on, guest);
                Ok(state.into())
            }
        }
    }

    /// Writes a checkpoint if one is due. Gives the time of the next, if there is anything to save.
    pub(super) fn while_waiting(&mut self, guest: &mut dyn GuestControl) -> Option<Instant> {
        let next = self.checkpoints.next_while_waiting(guest.instructions());
        if next.is_some_and(|due| due <= Instant::now()) {
            self.checkpoint(guest);
            return None;
        }
        next
    }

    fn dump_on_order(
        &mut self,
        label: Option<&str>,
        guest: &mut dyn GuestControl,
    ) -> Result<String, String> {
        let slot = Slot { part: Some(self.recorder.identity.parts + 1), ..Slot::default() };
        let path = self.recorder.files.path_for(slot);
        // A dump takes the counts, so one that cannot be written must not begin. Servers often drop
        // the privileges that it takes.
        if let Some(path) = path.as_ref().filter(|_| !self.settings.output.combine_dumps)
            && let Err(error) = AtomicFile::create_private(path)
        {
            return Err(format!("it cannot write {}: {error}", path.display()));
        }
        let trigger = label.map_or("Dump Command".into(), |it| format!("Dump Command: {it}"));
        self.dump(&Trigger::Option(trigger), guest);
        let threads = if self.settings.graph.separate_threads { "-*" } else { "" };
        match (path, self.recorder.written_path()) {
            (Some(path), Some(_)) => Ok(format!("{}{threads}", path.display())),
            (Some(path), None) => Err(format!("writing {} failed; see its log", path.display())),
            (None, _) => Ok("dumped to its stream".into()),
        }
    }

    fn status(&self, guest: &dyn GuestControl) -> String {
        let counted =
            |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        format!(
            "{}\n  {}, {} instructions executed, {}, {}",
            self.command,
            if guest.is_instrumenting() { "counting" } else { "not counting" },
            grouped(guest.instructions()),
            counted(guest.threads().len(), "thread"),
            counted(self.recorder.identity.parts as usize, "dump"),
        )
    }
}
