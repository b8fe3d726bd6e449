//! A table with an entry for some of the threads.

use std::ops::{Index, IndexMut};

use crate::ThreadId;

/// Thread ids are small and dense, so they index a vector.
pub(super) struct ThreadMap<T>(Vec<Option<T>>);

impl<T> Default for ThreadMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ThreadMap<T> {
    pub(super) fn insert(&mut self, id: ThreadId, value: T) {
        let index = id.0 as usize;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index] = Some(value);
    }

    pub(super) fn remove(&mut self, id: ThreadId) -> Option<T> {
        self.0.get_mut(id.0 as usize)?.take()
    }

    pub(super) fn keep_only(&mut self, id: ThreadId) {
        let kept = self.remove(id);
        self.0.clear();
        kept.into_iter().for_each(|value| self.insert(id, value));
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&T> {
        self.0.get(id.0 as usize)?.as_ref()
    }

    /// In the order of the ids.
    pub(super) fn iter(&self) -> impl Iterator<Item = (ThreadId, &T)> {
        self.0.iter().zip(0..).filter_map(|(slot, id)| Some((ThreadId(id), slot.as_ref()?)))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (ThreadId, &mut T)> {
        self.0.iter_mut().zip(0..).filter_map(|(slot, id)| Some((ThreadId(id), slot.as_mut()?)))
    }
}

impl<T> Index<ThreadId> for ThreadMap<T> {
    type Output = T;

    fn index(&self, id: ThreadId) -> &T {
        self.get(id).expect("the thread is alive")
    }
}

impl<T> IndexMut<ThreadId> for ThreadMap<T> {
    fn index_mut(&mut self, id: ThreadId) -> &mut T {
        self.0[id.0 as usize].as_mut().expect("the thread is alive")
    }
}
