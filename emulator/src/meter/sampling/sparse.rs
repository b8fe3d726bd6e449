//! A large table of zeros, which takes memory only where it is written, and knows where that is.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::address::PAGE_SIZE;

const PAGE: usize = PAGE_SIZE as usize;
const WORDS_PER_PAGE: usize = PAGE / size_of::<u64>();

pub(super) struct SparseTable {
    start: NonNull<u64>,
    pages: usize,
}

// SAFETY: it owns its mapping, as a `Vec` does.
unsafe impl Send for SparseTable {}

impl SparseTable {
    pub(super) fn new(words: usize) -> std::io::Result<Self> {
        let (pages, rights) = (words.div_ceil(WORDS_PER_PAGE), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), pages * PAGE, rights, flags, -1, 0) };
        let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED);
        let start = start.ok_or_else(std::io::Error::last_os_error)?;
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(start.as_ptr(), pages * PAGE, libc::MADV_NOHUGEPAGE) };
        Ok(Self { start: start.cast(), pages })
    }

    pub(super) fn words(&mut self) -> &mut [u64] {
        // SAFETY: the mapping is aligned, lasts as long as `self`, and any bytes make a `u64`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.pages * WORDS_PER_PAGE) }
    }

    /// Takes every word that is not zero, in order. A page that has none gives its memory back, so
    /// the time goes by what was written lately.
    pub(super) fn drain(&mut self, mut take: impl FnMut(u64)) {
        let mut is_resident = vec![1_u8; self.pages];
        // SAFETY: the kernel writes a byte for each page. If it fails, all pages are read.
        unsafe {
            libc::mincore(self.start.as_ptr().cast(), self.pages * PAGE, is_resident.as_mut_ptr())
        };
        let mut unused = Vec::new();
        let pages = self.words().as_chunks_mut::<WORDS_PER_PAGE>().0.iter_mut().enumerate();
        for (number, page) in pages.filter(|(number, _)| is_resident[*number] & 1 != 0) {
            if page.iter().fold(0, |any, word| any | word) == 0 {
                unused.push(number);
                continue;
            }
            page.iter().filter(|&&word| word != 0).for_each(|&word| take(word));
            page.fill(0);
        }
        for run in unused.chunk_by(|a, b| a + 1 == *b) {
            let start = self.words()[run[0] * WORDS_PER_PAGE..].as_mut_ptr();
            // SAFETY: these pages are borrowed mutably, and hold zeros before and after.
            unsafe { libc::madvise(start.cast(), run.len() * PAGE, libc::MADV_DONTNEED) };
        }
    }
}

impl Drop for SparseTable {
    fn drop(&mut self) {
        // SAFETY: the mapping is its own, and nothing borrows it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.pages * PAGE) };
    }
}
