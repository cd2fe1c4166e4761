//! A thread pool for operations that last microseconds: workers spin between them, and sleep only when idle.
//!
//! Each thread starts with its own slice of an operation's tasks, and then steals from the others.
//! So claiming a task rarely touches another core's cache, a slow core stalls nobody, and a thread
//! knows what it will read next.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::lookahead::Lookahead;
use crate::task::{Cancel, USUAL_STACK_BYTES, spawn_with_stack};

/// Waking a thread costs more than this much work, counted in multiply-adds.
const WORTH_SHARING: usize = 1 << 16;
/// About a millisecond of work. No thread claims more at once, so that cancelling is quick and a
/// slow core delays little.
const LARGEST_SHARE: usize = 1 << 26;
/// Longer than the gap between two tokens of a reply.
const IDLE_BEFORE_SLEEP: Duration = Duration::from_millis(3);
/// Optimized kernels need little stack, and default stacks for many cores could take more memory
/// than a small model.
const STACK_BYTES: usize = if cfg!(debug_assertions) { USUAL_STACK_BYTES } else { 512 << 10 };

thread_local! {
    /// Workers belong to the thread that submits work to them. A model and its draft model
    /// therefore share workers, rather than spinning on each other's cores, and background work
    /// gets its own, at its own priority.
    static WORKERS: RefCell<Option<Workers>> = const { RefCell::new(None) };
}

pub struct Pool {
    threads: usize,
    /// Once this is cancelled, the remaining tasks are skipped.
    pub cancel: Cancel,
    /// What threads prefetch when they have run out of tasks.
    pub(super) lookahead: Lookahead,
}

struct Workers {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
}

#[derive(Default)]
struct Shared {
    /// One for each thread.
    slices: Vec<Slice>,
    /// The current [`Job`], valid while any of its tasks is unfinished.
    job: AtomicPtr<()>,
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    closing: AtomicBool,
}

/// Aligned so that no two share a cache line, or the pair of them that some processors fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Slice {
    unclaimed: AtomicUsize,
    most_at_once: AtomicUsize,
}

struct Job<'a> {
    tasks: usize,
    lookahead: Lookahead,
    cancel: &'a Cancel,
    work: &'a (dyn Fn(Range<usize>) + Sync),
}

impl Pool {
    /// Returns the number of physical cores, within the affinity mask and the quota. Two threads on
    /// one core would only compete for its execution units.
    pub fn default_threads() -> usize {
        num_cpus::get_physical().min(thread::available_parallelism().map_or(1, usize::from))
    }

    /// The calling thread is one of `threads`.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), cancel: Cancel::default(), lookahead: Lookahead::default() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `work` on ranges that together cover `0..tasks` once. `cost` is about the multiply-adds of one task.
    pub fn run(&mut self, tasks: usize, cost: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        if tasks == 1 || tasks.saturating_mul(cost) < WORTH_SHARING {
            return work(0..tasks);
        }
        let job = Job { tasks, lookahead: self.lookahead, cancel: &self.cancel, work };
        WORKERS.with_borrow_mut(|workers| {
            workers.take_if(|workers| workers.shared.slices.len() != self.threads);
            workers.get_or_insert_with(|| Workers::new(self.threads)).run(&job, cost);
        });
    }

    /// Calls `work` with each item and its index.
    pub fn for_each<T: Send>(&mut self, items: impl Iterator<Item = T>, cost: usize, work: impl Fn(usize, T) + Sync) {
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        self.run(items.len(), cost, &|range| {
            for index in range {
                if let Some(item) = items[index].lock().ok().and_then(|mut item| item.take()) {
                    work(index, item);
                }
            }
        });
    }
}

impl Workers {
    /// If the system refuses some threads, the others steal their slices.
    fn new(threads: usize) -> Self {
        let slices = (0..threads).map(|_| Slice::default()).collect();
        let shared = Arc::new(Shared { slices, ..Shared::default() });
        let spawn = |thread| {
            let shared = shared.clone();
            let worker = spawn_with_stack("compute", STACK_BYTES, move || shared.serve(thread)).ok()?;
            Some(worker.thread().clone())
        };
        Self { threads: (1..threads).map_while(spawn).collect(), shared }
    }

    fn run(&mut self, job: &Job, cost: usize) {
        let shared = &*self.shared;
        let tasks = job.tasks;
        shared.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(tasks, Relaxed);
        for (thread, slice) in shared.slices.iter().enumerate().rev() {
            slice.most_at_once.store(LARGEST_SHARE.div_ceil(cost), Relaxed);
            slice.unclaimed.store(shared.slice(thread, tasks).len(), Release);
        }
        self.threads.iter().for_each(Thread::unpark);
        shared.work(0);
        shared.look_ahead(0, job.lookahead, || shared.unfinished.load(Relaxed) > 0);
        // We wait for tasks rather than for workers, so a descheduled worker that holds no task
        // delays nobody.
        let mut spins = 0;
        while shared.unfinished.load(Acquire) > 0 {
            pause(&mut spins);
        }
        if let Some(panic) = shared.panic.lock().ok().and_then(|mut panic| panic.take()) {
            resume_unwind(panic);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let mut spins = 0;
        let mut idle_since = None;
        let is_idle = || self.slices[thread].unclaimed.load(Relaxed) == 0;
        while !self.closing.load(Relaxed) {
            if !is_idle() {
                self.look_ahead(thread, self.work(thread).unwrap_or_default(), is_idle);
                spins = 0;
                idle_since = None;
            } else if pause(&mut spins) && idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_BEFORE_SLEEP {
                thread::park();
                spins = 0;
                idle_since = None;
            }
        }
    }

    /// The tasks that are a thread's own.
    fn slice(&self, thread: usize, tasks: usize) -> Range<usize> {
        (thread * tasks).div_ceil(self.slices.len())..((thread + 1) * tasks).div_ceil(self.slices.len())
    }

    /// Runs tasks until none is left to claim. Returns their job's lookahead, if there were any.
    fn work(&self, thread: usize) -> Option<Lookahead> {
        let mut done = 0;
        let mut lookahead = None;
        for owner in (thread..self.slices.len()).chain(0..thread) {
            while let Some((left, share)) = self.slices[owner].claim() {
                // SAFETY: the job was stored before its tasks could be claimed, and `run` keeps it alive until
                // `unfinished` is zero, which it cannot be before this share is subtracted below.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
                let first = self.slice(owner, job.tasks).end - left;
                if job.cancel.check().is_ok()
                    && let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.work)(first..first + share)))
                    && let Ok(mut slot) = self.panic.lock()
                {
                    *slot = Some(panic);
                }
                done += share;
                lookahead = Some(job.lookahead);
            }
        }
        if lookahead.is_some() {
            self.unfinished.fetch_sub(done, Release);
        }
        lookahead
    }

    fn look_ahead(&self, thread: usize, lookahead: Lookahead, is_idle: impl Fn() -> bool) {
        lookahead.fetch(self.slice(thread, lookahead.tasks()), is_idle);
    }
}

impl Slice {
    /// Claims some tasks, and returns how many were left and how many were claimed. The shares
    /// shrink towards the end, so that the threads finish together.
    fn claim(&self) -> Option<(usize, usize)> {
        let mut share = 0;
        let left = self.unclaimed.fetch_update(Acquire, Acquire, |left| {
            share = (left / 4).min(self.most_at_once.load(Relaxed)).max(1);
            left.checked_sub(share)
        });
        Some((left.ok()?, share))
    }
}

/// Spins once, or yields the core after many spins. Returns whether it yielded.
fn pause(spins: &mut u32) -> bool {
    *spins = spins.saturating_add(1);
    let yields = *spins > 1000;
    if yields {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    yields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads);
            for tasks in 0..200 {
                let mut counts = vec![0; tasks];
                pool.for_each(counts.iter_mut(), WORTH_SHARING, |index, count| *count += index + 1);
                assert!(counts.into_iter().eq(1..=tasks));
            }
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(3);
        let run = AssertUnwindSafe(|| pool.run(100, WORTH_SHARING, &|range| assert!(!range.contains(&57))));
        assert!(catch_unwind(run).is_err());
        let done = AtomicUsize::new(0);
        pool.run(100, WORTH_SHARING, &|range| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 100);
    }

    #[test]
    fn cancelling_skips_the_remaining_tasks() {
        let mut pool = Pool::new(1);
        let done = AtomicUsize::new(0);
        let cancel = pool.cancel.clone();
        pool.run(100, LARGEST_SHARE, &|range| {
            done.fetch_add(range.len(), Relaxed);
            cancel.cancel();
        });
        assert_eq!(done.into_inner(), 1);
    }
}
