//! Point-to-point calls, and the requests of all nonblocking ones.

use std::collections::VecDeque;
use std::ops::Range;

use emul_profile::measurements::mpi::{Operation, SendMode, Size};
use rustc_hash::FxHashMap;

use super::decoder::{Decoder, Form};

/// What a handle stands for while it is active.
struct Active {
    /// The numbers of the trace's requests. A neighbourhood collective has several.
    numbers: Range<u64>,
    /// Whether it receives from any source.
    is_wildcard: bool,
    pool: Option<u32>,
}

#[derive(Default)]
pub(super) struct Requests {
    made: u64,
    pools: u32,
    /// The sends that were complete at once may all have one handle.
    active: FxHashMap<u64, VecDeque<Active>>,
    persistent: FxHashMap<u64, (Vec<Operation>, Size)>,
    /// Messages that `MPI_Mprobe` has taken, and their bytes.
    probed: FxHashMap<u64, (Range<u64>, Option<u64>)>,
}

impl Requests {
    fn take(&mut self, handle: u64) -> Option<Active> {
        let queue = self.active.get_mut(&handle)?;
        let first = queue.pop_front();
        if queue.is_empty() {
            self.active.remove(&handle);
        }
        first
    }
}

/// Which of an array's requests a call completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Which {
    All,
    Any,
    Some,
}

impl Decoder<'_> {
    fn age(&self, number: u64) -> u64 {
        self.handles.requests.made - number
    }

    fn issue(&mut self, operations: impl IntoIterator<Item = Operation>) -> Active {
        let (first, mut is_wildcard) = (self.handles.requests.made, false);
        for operation in operations {
            self.handles.requests.made += u64::from(operation.makes_request());
            is_wildcard |= matches!(operation, Operation::Receive { from: None, .. });
            self.outcome.operations.push(operation);
        }
        Active { numbers: first..self.handles.requests.made, is_wildcard, pool: None }
    }

    /// `source` reads the request's status.
    fn wait_for(&mut self, request: Active, source: impl FnOnce(&Self) -> Option<u32>) {
        if let Some(from) = request.is_wildcard.then(|| source(self)).flatten() {
            let age = self.age(request.numbers.end - 1);
            self.outcome.operations.push(Operation::Matched { age, from });
        }
        for number in request.numbers {
            let age = self.age(number);
            self.outcome.operations.push(match request.pool {
                Some(pool) => Operation::WaitAny { age, pool },
                None => Operation::Wait { age },
            });
        }
    }

    /// Does what the function's form says. Its request or status is the argument after `last`.
    pub(super) fn begin(
        &mut self,
        operations: impl IntoIterator<Item = Operation>,
        last: usize,
    ) -> Option<()> {
        match self.form {
            Form::Blocking => {
                let request = self.issue(operations);
                self.wait_for(request, |it| it.abi.source(it.call, it.call.word(last + 1), 0));
            }
            Form::Immediate => {
                let (handle, request) = (self.new_handle(last + 1)?, self.issue(operations));
                self.activate(handle, request);
            }
            Form::Persistent => {
                let (handle, size) = (self.new_handle(last + 1)?, self.outcome.size);
                self.handles.requests.persistent.insert(handle, (Vec::from_iter(operations), size));
                self.outcome.size = Size::Bytes(0);
            }
        }
        Some(())
    }

    /// Waits for an operation, whatever the function's form.
    pub(super) fn perform(&mut self, operation: Operation) -> Option<()> {
        let request = self.issue([operation]);
        self.wait_for(request, |_| None);
        Some(())
    }

    fn activate(&mut self, handle: u64, request: Active) {
        if !request.numbers.is_empty() {
            self.handles.requests.active.entry(handle).or_default().push_back(request);
        }
    }

    /// The send that arguments 2 to 5 describe, or none to `MPI_PROC_NULL`.
    fn sending(&mut self, communicator: usize, mode: SendMode) -> Option<Option<Operation>> {
        let is_sent = self.int(4) != self.abi.no_process;
        let bytes = if is_sent { self.buffer(2, 3) } else { Some(0) };
        self.set_size(bytes);
        let (to, tag) = (self.int(4) as u32, self.int(5) as u32);
        let communicator = self.communicator(communicator)?.number;
        Some(is_sent.then_some(Operation::Send { communicator, to, tag, bytes, mode }))
    }

    /// From three arguments: a source, a tag and a communicator.
    fn receiving(&self, source: usize, is_probe: bool) -> Option<Option<Operation>> {
        let communicator = self.communicator(source + 2)?.number;
        let (source, tag) = (self.int(source), u32::try_from(self.int(source + 1)).ok());
        let from = (source != self.abi.any_source).then_some(source as u32);
        let receive = Operation::Receive { communicator, from, tag, is_probe };
        Some((source != self.abi.no_process).then_some(receive))
    }

    fn received(&self, status: usize) -> Option<u64> {
        self.abi.received(self.call, self.call.word(status))
    }

    pub(super) fn send(&mut self, mode: SendMode) -> Option<()> {
        let send = self.sending(6, mode)?;
        self.begin(send, 6)
    }

    pub(super) fn receive(&mut self) -> Option<()> {
        let arrived = (self.form == Form::Blocking).then(|| self.received(7)).flatten();
        self.set_size(arrived);
        let receive = self.receiving(4, false)?;
        match (&receive, arrived) {
            (None, _) => self.set_size(Some(0)),
            (Some(_), None) => self.outcome.size = Size::AndReceived(0),
            (Some(_), Some(_)) => {}
        }
        self.begin(receive, 6)
    }

    pub(super) fn exchange(&mut self, source: usize) -> Option<()> {
        let send = self.sending(source + 2, SendMode::Standard)?;
        let receive = self.receiving(source, false)?;
        self.begin(send.into_iter().chain(receive), source + 2)
    }

    pub(super) fn probe(&mut self, takes: bool) -> Option<()> {
        let has_flag = self.form == Form::Immediate;
        if has_flag && self.has_failed(4)? {
            return Some(());
        }
        let message = 4 + usize::from(has_flag);
        let status = message + usize::from(takes);
        let (probe, receive) = (self.receiving(1, true)?, self.receiving(1, false)?);
        let probe = self.issue(probe);
        let receive = self.issue(receive.filter(|_| takes));
        let source = |it: &Self| it.abi.source(it.call, it.call.word(status), 0);
        if takes {
            let matched = source(self).filter(|_| receive.is_wildcard);
            self.outcome.operations.extend(matched.map(|from| Operation::Matched { age: 1, from }));
            let bytes = if receive.numbers.is_empty() { Some(0) } else { self.received(status) };
            let handle = self.new_handle(message)?;
            self.handles.requests.probed.insert(handle, (receive.numbers, bytes));
        }
        self.wait_for(probe, source);
        Some(())
    }

    pub(super) fn receive_probed(&mut self) -> Option<()> {
        let (numbers, bytes) = self.handles.requests.probed.remove(self.consumed.first()?)?;
        let request = Active { numbers, is_wildcard: false, pool: None };
        if self.form == Form::Immediate {
            self.set_size(bytes);
            self.activate(self.new_handle(5)?, request);
        } else {
            self.set_size(bytes.or_else(|| self.received(5)));
            self.wait_for(request, |_| None);
        }
        Some(())
    }

    pub(super) fn start(&mut self, count: u64, requests: usize) -> Option<()> {
        let (mut total, mut receives, mut are_known) = (Some(0u64), false, true);
        for handle in self.abi.handles(self.call, self.call.word(requests), count)? {
            let known = self.handles.requests.persistent.get(&handle).cloned();
            are_known &= known.is_some();
            let (operations, size) = known.unwrap_or_default();
            receives |= matches!(size, Size::AndReceived(_));
            total = match size {
                Size::Bytes(bytes) | Size::AndReceived(bytes) => {
                    total.and_then(|it| it.checked_add(bytes))
                }
                Size::Unknown | Size::PerRank(_) => None,
            };
            let request = self.issue(operations);
            self.activate(handle, request);
        }
        let size = if receives { Size::AndReceived } else { Size::Bytes };
        self.outcome.size = total.map_or(Size::Unknown, size);
        are_known.then_some(())
    }

    pub(super) fn complete(
        &mut self,
        which: Which,
        flag: Option<usize>,
        statuses: usize,
    ) -> Option<()> {
        if let Some(flag) = flag
            && self.has_failed(flag)?
        {
            return Some(());
        }
        let (handles, call) = (self.consumed, self.call);
        // An index or a count that is undefined says that no request was active.
        let indices = match which {
            Which::All => (0..handles.len() as u64).collect(),
            Which::Any => call.counts(call.word(3), 1).unwrap_or_default(),
            Which::Some => call.counts(call.word(4), call.load_count(call.word(3)).unwrap_or(0))?,
        };
        let is_active = |handle| self.handles.requests.active.contains_key(handle);
        self.outcome.is_idle =
            indices.is_empty() || which == Which::All && !handles.iter().any(is_active);
        if which != Which::All && !indices.is_empty() {
            self.offer(handles);
        }
        for (index, nth) in indices.into_iter().zip(0..) {
            if let Some(request) = self.handles.requests.take(*handles.get(index as usize)?) {
                let request =
                    Active { pool: request.pool.filter(|_| which != Which::All), ..request };
                self.wait_for(request, |it| it.abi.source(call, call.word(statuses), nth));
            }
        }
        Some(())
    }

    /// Puts an array's requests in one pool: the one that some are in already, or else a new one.
    fn offer(&mut self, handles: &[u64]) {
        let Requests { active, pools, made, .. } = &mut self.handles.requests;
        let known = handles.iter().find_map(|handle| active.get(handle)?.front()?.pool);
        let pool = known.unwrap_or_else(|| {
            *pools = pools.wrapping_add(1);
            *pools
        });
        for handle in handles {
            let queue = active.get_mut(handle).into_iter().flatten().rev();
            for request in queue.take_while(|it| it.pool.is_none()) {
                if request.numbers.end == request.numbers.start + 1 {
                    request.pool = Some(pool);
                    let age = *made - request.numbers.start;
                    self.outcome.operations.push(Operation::Offer { age, pool });
                }
            }
        }
    }

    /// A test that leaves the handle as it is. Nothing is left for a later wait to do.
    pub(super) fn look_at_request(&mut self) -> Option<()> {
        if !self.has_failed(2)?
            && let Some(request) = self.handles.requests.take(self.abi.handle(self.call.word(1)))
        {
            let request = Active { pool: None, ..request };
            self.wait_for(request, |it| it.abi.source(it.call, it.call.word(3), 0));
        }
        Some(())
    }

    pub(super) fn cancel(&mut self) -> Option<()> {
        let request = self.handles.requests.active.get(&self.new_handle(1)?);
        let age = request.and_then(VecDeque::front).map(|it| self.age(it.numbers.start));
        self.outcome.operations.extend(age.map(|age| Operation::Cancel { age }));
        Some(())
    }

    pub(super) fn free_request(&mut self) -> Option<()> {
        let handle = *self.consumed.first()?;
        self.handles.requests.persistent.remove(&handle);
        self.handles.requests.take(handle);
        Some(())
    }
}
