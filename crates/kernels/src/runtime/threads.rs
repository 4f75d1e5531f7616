//! Shares tasks between the calling thread and rayon's.
//!
//! A layer often takes less time than it takes to wake a thread. So the caller works too, and the
//! helpers watch for the next job for a moment before they go back to rayon.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::runtime::{ahead, sizes};

const WATCH: Duration = Duration::from_micros(500);
/// A thread may take up helping while it waits inside the host's own work, which it must get back to.
const LONGEST_STAY: Duration = Duration::from_millis(10);
/// Elements of simple work that are worth a task of their own.
pub const GRAIN: usize = 1 << 13;

static JOB: AtomicPtr<Job> = AtomicPtr::new(null_mut());
static TAKEN: AtomicBool = AtomicBool::new(false); // by a caller, until its helpers have left
static POSTED: AtomicUsize = AtomicUsize::new(0); // jobs so far
static HELPERS: AtomicUsize = AtomicUsize::new(0); // spawned, and not yet gone
static VISITORS: AtomicUsize = AtomicUsize::new(0); // helpers that may hold a reference to the job

/// Of the pool that the caller is in, or else of the global one.
pub fn count() -> usize {
    rayon::current_num_threads()
}

/// Each thread starts on a share of its own, so that it meets the same data in the next layer.
struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    shares: Vec<Share>,
    arrivals: AtomicUsize,
    panicked: AtomicBool,
}

#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Job<'_> {
    fn work(&self, home: usize) {
        let shares = self.shares.iter().cycle().skip(home).take(self.shares.len());
        let done = catch_unwind(AssertUnwindSafe(|| {
            for share in shares {
                let claims = std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed));
                claims.take_while(|&k| k < share.end).for_each(self.task);
            }
        }));
        self.panicked.fetch_or(done.is_err(), Relaxed);
    }
}

/// Calls `task` once for each number below `tasks`.
pub fn for_each(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = if tasks > 1 { count().min(tasks) } else { 1 };
    if threads == 1 {
        return (0..tasks).for_each(task);
    }
    if rayon::current_thread_index().is_some() || TAKEN.swap(true, SeqCst) {
        return (0..tasks).into_par_iter().for_each(task);
    }
    let ranges = (0..threads).map(|k| sizes::share(tasks, threads, k));
    let shares = ranges.map(|range| Share { next: range.start.into(), end: range.end }).collect();
    let job = Job { task, shares, arrivals: 1.into(), panicked: false.into() };
    for _ in HELPERS.fetch_max(threads - 1, SeqCst)..threads - 1 {
        rayon::spawn(help);
    }
    // Nothing unwinds from here until the visitors have left: `work` catches a task's panic.
    JOB.store((&raw const job).cast_mut().cast(), SeqCst);
    POSTED.fetch_add(1, SeqCst);
    job.work(0);
    JOB.store(null_mut(), SeqCst);
    wait_until(|| VISITORS.load(SeqCst) == 0);
    TAKEN.store(false, SeqCst);
    assert!(!job.panicked.into_inner(), "a kernel panicked");
}

fn help() {
    let (arrival, mut seen, mut stays) = (Instant::now(), 0, true);
    while stays {
        ahead::fetch(|| POSTED.load(SeqCst) == seen);
        let start = Instant::now();
        wait_until(|| POSTED.load(SeqCst) != seen || start.elapsed() > WATCH);
        if POSTED.load(SeqCst) == seen {
            HELPERS.fetch_sub(1, SeqCst);
            return;
        }
        seen = POSTED.load(SeqCst);
        VISITORS.fetch_add(1, SeqCst);
        // SAFETY: the caller withdraws its job, and keeps it alive until no visitor is left.
        if let Some(job) = unsafe { JOB.load(SeqCst).as_ref() } {
            job.work(job.arrivals.fetch_add(1, Relaxed));
        }
        stays = arrival.elapsed() < LONGEST_STAY;
        if !stays {
            HELPERS.fetch_sub(1, SeqCst); // before the caller goes on, so that its next job gets a new helper
        }
        VISITORS.fetch_sub(1, SeqCst);
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    let mut rounds = 0usize;
    while !condition() {
        rounds += 1;
        std::hint::spin_loop();
        if rounds.is_multiple_of(128) {
            rayon::yield_now(); // Burn's own operations need this thread too
            std::thread::yield_now();
        }
    }
}

/// Calls `task` with each run of `size` elements, and with the run's position.
pub fn for_each_chunk(values: &mut [f32], size: usize, task: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    let (len, values) = (values.len(), Shared::new(values));
    for_each(len.div_ceil(size), &|k| {
        let first = k * size; // less than `len`
        // SAFETY: each task has a run of its own.
        task(first, unsafe { values.part(first..first + size.min(len - first)) })
    });
}

/// A chunk's size in elements, for rows of this width whose elements each cost so many steps.
pub fn whole_rows(width: usize, cost: usize) -> usize {
    GRAIN.div_ceil(width.saturating_mul(cost)) * width
}

/// A result of which several tasks write their own parts.
pub struct Shared<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it gives access only through functions whose callers promise that parts are disjoint.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(values: &'a mut [f32]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// Write it through [`Shared::pointer`] alone.
    pub fn uninit(values: &'a mut [MaybeUninit<f32>]) -> Self {
        Self { start: values.as_mut_ptr().cast(), len: values.len(), borrow: PhantomData }
    }

    /// The start of a range, which is checked to lie inside.
    #[inline(always)]
    pub fn pointer(&self, range: Range<usize>) -> *mut f32 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    /// Nothing else may touch this range while the part is in use.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [f32] {
        // SAFETY: `pointer` checks the range, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }
}
