//! A helper fetches weights from memory while the caller is between two layers.
//!
//! A product of few rows mostly waits for its weights. A model reads them in the same order in each call, so each
//! weight remembers which came after it.

use std::hint::black_box;
use std::iter::successors;
use std::mem::replace;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::runtime::locks::locked;

// In floats.
pub const LINE: usize = 16; // of a cache
const AT_ONCE: usize = 32 * LINE; // after which a helper looks for a job
const LEAD: usize = 1 << 19; // which the caches can keep until it is read
const MOST_WEIGHTS: usize = 16; // since those of a small model form a circle

static LATEST: Link = Mutex::new(None);
static TURN: Mutex<()> = Mutex::new(()); // many helpers would keep the caller waiting for the links

type Link = Mutex<Option<Weak<dyn Weight>>>;

pub trait Weight: Send + Sync {
    fn values(&self) -> &[f32];
    fn forecast(&self) -> &Forecast;
}

#[derive(Default)]
pub struct Forecast {
    fetched: AtomicUsize, // since the weight was last read
    next: Link,
}

fn followed(link: &Link) -> Option<Arc<dyn Weight>> {
    locked(link).as_ref()?.upgrade()
}

/// Notes that a product reads this weight now.
pub fn announce(weight: &Arc<impl Weight + 'static>) {
    let link = Some(Arc::downgrade(weight) as Weak<dyn Weight>);
    let previous = replace(&mut *locked(&LATEST), link.clone());
    if let Some(previous) = previous.and_then(|previous| previous.upgrade()) {
        *locked(&previous.forecast().next) = link;
    }
    weight.forecast().fetched.store(0, Relaxed);
}

/// Reads the weights that are likely to come next, while there is nothing else to do. Prefetches would get dropped.
pub fn fetch(is_idle: impl Fn() -> bool) {
    let Ok(_turn) = TURN.try_lock() else { return };
    let mut room = LEAD;
    for weight in successors(followed(&LATEST), |weight| followed(&weight.forecast().next)).skip(1).take(MOST_WEIGHTS) {
        let (values, fetched) = (weight.values(), &weight.forecast().fetched);
        let values = &values[..values.len().min(room)];
        while is_idle() && fetched.load(Relaxed) < values.len() {
            let rest = values.get(fetched.fetch_add(AT_ONCE, Relaxed)..).unwrap_or_default();
            black_box(rest.iter().take(AT_ONCE).step_by(LINE).fold(0, |bits, x| bits | x.to_bits()));
        }
        room -= values.len();
        if room == 0 || !is_idle() {
            return;
        }
    }
}
