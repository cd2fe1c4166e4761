//! Output that several threads write at once.

use std::marker::PhantomData;

/// A slice whose parts several tasks write at once, where the parts interleave and so cannot be split off.
pub struct Scatter<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a `&mut [T]` whose parts go to different threads, as callers of `part` promise.
unsafe impl<T: Send> Sync for Scatter<'_, T> {}

impl<'a, T> Scatter<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps this one may be in use.
    #[inline(always)]
    pub unsafe fn part(&self, start: usize, length: usize) -> &'a mut [T] {
        assert!(start <= self.length && length <= self.length - start);
        // SAFETY: the range was just checked, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), length) }
    }
}
