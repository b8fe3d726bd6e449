//! One-sided calls. A window or a file is a communicator of its own, for its collective calls.

use emul_profile::measurements::mpi::{CommunicatorRecipe, Operation};

use super::decoder::{Decoder, Form};

pub(super) struct Window {
    number: u32,
    /// The groups of the open epochs: of access, and of exposure.
    epochs: [Option<u32>; 2],
}

impl Decoder<'_> {
    pub(super) fn window(&self, argument: usize) -> Option<u32> {
        Some(self.handles.windows.get(&self.handle(argument))?.number)
    }

    /// A file is a pointer in every interface, so it may be wider than other handles. Its low half
    /// tells it from the few others that are open.
    pub(super) fn file(&self) -> Option<u32> {
        self.window(1)
    }

    pub(super) fn open(&mut self, communicator: usize, new: usize) -> Option<()> {
        let handle = self.new_handle(new)?;
        self.handles.windows.remove(&handle);
        let parent = self.communicator(communicator)?.number;
        let number = self.handles.communicators.next_number();
        self.handles.windows.insert(handle, Window { number, epochs: [None; 2] });
        self.perform(Operation::Derive { parent, recipe: CommunicatorRecipe::Duplicate })
    }

    pub(super) fn close(&mut self) -> Option<()> {
        let window = self.handles.windows.remove(self.consumed.first()?)?;
        self.barrier(window.number)
    }

    /// The arguments numbered `target` and `window`, which is the last.
    pub(super) fn access(
        &mut self,
        bytes: Option<u64>,
        [target, last]: [usize; 2],
        reads: bool,
    ) -> Option<()> {
        let target = u32::try_from(self.int(target)).ok();
        self.set_size(target.map_or(Some(0), |_| bytes));
        let (window, has_request) = (self.window(last)?, self.form == Form::Immediate);
        let access = |target| Operation::Access { window, target, bytes, reads, has_request };
        self.begin(target.map(access), last)
    }

    /// Adds an operation on the rank in an argument, or on all. `MPI_PROC_NULL` gets none.
    fn on_target(
        &mut self,
        target: Option<usize>,
        window: usize,
        operation: impl FnOnce(u32, Option<u32>) -> Operation,
    ) -> Option<()> {
        let window = self.window(window)?;
        if let Ok(target) = target.map(|it| u32::try_from(self.int(it))).transpose() {
            self.outcome.operations.push(operation(window, target));
        }
        Some(())
    }

    pub(super) fn flush(&mut self, target: Option<usize>, window: usize) -> Option<()> {
        self.on_target(target, window, |window, target| Operation::Flush { window, target })
    }

    pub(super) fn lock(&mut self, target: Option<usize>, window: usize) -> Option<()> {
        let is_exclusive = target.is_some() && self.int(1) == self.abi.exclusive_lock;
        self.on_target(target, window, |window, target| Operation::Lock {
            window,
            target,
            is_exclusive,
        })
    }

    pub(super) fn unlock(&mut self, target: Option<usize>, window: usize) -> Option<()> {
        self.flush(target, window)?;
        self.on_target(target, window, |window, target| Operation::Unlock { window, target })
    }

    pub(super) fn begin_epoch(&mut self, is_exposed: bool) -> Option<()> {
        let (handle, group) = (self.handle(3), self.group(1));
        self.handles.windows.get_mut(&handle)?.epochs[usize::from(is_exposed)] = group;
        self.signal(self.window(3)?, group?, is_exposed, false)
    }

    pub(super) fn end_epoch(&mut self, is_exposed: bool) -> Option<()> {
        let handle = self.handle(1);
        let group =
            self.handles.windows.get_mut(&handle)?.epochs[usize::from(is_exposed)].take()?;
        if !is_exposed {
            self.flush(None, 1)?;
        }
        self.signal(self.window(1)?, group, is_exposed, true)
    }

    /// A target announces the start of an epoch, and an origin its end.
    fn signal(&mut self, window: u32, group: u32, is_exposed: bool, is_end: bool) -> Option<()> {
        self.outcome.operations.push(match is_exposed != is_end {
            true => Operation::Notify { window, group, is_end },
            false => Operation::Expect { window, group, is_end },
        });
        Some(())
    }
}
