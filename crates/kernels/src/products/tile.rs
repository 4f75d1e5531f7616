//! The inner loop of every product: a few rows times one panel of columns, summed in registers.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::runtime::ahead::LINE;

/// A browser's compiler keeps registers for itself, and runs out of them in a larger or an unrolled tile.
const IS_WASM: bool = cfg!(target_arch = "wasm32");
pub const ROWS: usize = if IS_WASM { 4 } else { 6 };

/// The floats in a vector, and in a row of a panel.
pub fn widths() -> (usize, usize) {
    struct Lanes;
    impl SimdOp for Lanes {
        type Output = usize;

        fn eval<I: Isa>(self, isa: I) -> usize {
            isa.f32().len()
        }
    }
    let lanes = Lanes.dispatch();
    let has_32_registers = lanes == 16 || cfg!(target_arch = "aarch64");
    (lanes, lanes * if has_32_registers { 4 } else { 2 })
}

/// `out = initial + rows * panel`, for any number of rows.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub input: *const f32,
    /// Where each row starts in the input.
    pub rows: &'a [usize],
    /// The runs of a row that meet the panel: their offsets and lengths.
    pub runs: &'a [(usize, usize)],
    /// Its rows are padded to whole vectors.
    pub panel: *const f32,
    pub width: usize,
    /// With a stride of 0, a bias, or null for zeros.
    pub initial: *const f32,
    pub initial_stride: usize,
    pub out: *mut f32,
    pub out_stride: usize,
    /// The panel that comes next, which is fetched meanwhile.
    pub ahead: *const f32,
}

impl Strip<'_> {
    /// # Safety
    /// - `width` is at least 1, and at most that of a panel in [`widths`].
    /// - For each row and run, `input` has the run's length from `row + offset` on.
    /// - `panel` has a padded row for each element of the runs.
    /// - `out`, and `initial` unless it is null, have `width` floats for each row, at their strides.
    /// - Nothing else touches those of `out`, and they do not overlap.
    pub unsafe fn multiply(self) {
        Checked(self).dispatch()
    }
}

struct Checked<'a>(Strip<'a>);

impl SimdOp for Checked<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // SAFETY: only `Strip::multiply` makes this, and a panel has at most four vectors.
        unsafe {
            match self.0.width.div_ceil(isa.f32().len()) {
                1 => tiles::<I, 1>(isa, self.0),
                2 => tiles::<I, 2>(isa, self.0),
                3 => tiles::<I, 3>(isa, self.0),
                _ => tiles::<I, 4>(isa, self.0),
            }
        }
    }
}

/// # Safety
/// As for [`Strip::multiply`], and the strip's width ends in its vector number `VECTORS`.
#[inline(always)]
unsafe fn tiles<I: Isa, const VECTORS: usize>(isa: I, mut strip: Strip) {
    // The tiles share out the fetching of the next panel.
    let shares = if strip.rows.len() < ROWS { 1 } else { strip.rows.len().div_ceil(ROWS).max(2) };
    let pace = VECTORS * isa.f32().len() / shares;
    while !strip.rows.is_empty() {
        // A last tile of one or two rows would wait on its sums, so the last two are made even.
        let count = match strip.rows.len() {
            few @ ..=ROWS => few,
            7 | 8 => 4,
            _ => ROWS,
        };
        // SAFETY: the caller's promise holds for the rows that are left, and `count` is at most their number.
        strip.ahead = unsafe {
            match count {
                1 => tile::<I, 1, VECTORS>(isa, &strip, pace),
                2 => tile::<I, 2, VECTORS>(isa, &strip, pace),
                3 => tile::<I, 3, VECTORS>(isa, &strip, pace),
                4 => tile::<I, 4, VECTORS>(isa, &strip, pace),
                5 => tile::<I, 5, VECTORS>(isa, &strip, pace),
                _ => tile::<I, ROWS, VECTORS>(isa, &strip, pace),
            }
        };
        strip.rows = &strip.rows[count..];
        strip.initial = strip.initial.wrapping_add(count * strip.initial_stride);
        strip.out = strip.out.wrapping_add(count * strip.out_stride);
    }
}

/// Indices, and not iterators or closures, keep the sums in registers. Returns how far the fetching has come.
///
/// # Safety
/// As for [`tiles`] with `V` vectors, and the strip has at least `M` rows.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<I: Isa, const M: usize, const V: usize>(isa: I, strip: &Strip, pace: usize) -> *const f32 {
    let ops = isa.f32();
    let lanes = ops.len();
    let (whole, mask) = (strip.width == V * lanes, ops.first_n_mask(strip.width - (V - 1) * lanes));
    let (mut panel, mut ahead, mut sums) = (strip.panel, strip.ahead, [[ops.zero(); V]; M]);
    // SAFETY: the caller vouches for the strip, and the mask keeps the last vector inside its width.
    unsafe {
        if !strip.initial.is_null() {
            for m in 0..M {
                for v in 0..V {
                    let from = strip.initial.add(m * strip.initial_stride + v * lanes);
                    sums[m][v] = if whole || v + 1 < V { ops.load_ptr(from) } else { ops.load_ptr_mask(from, mask) };
                }
            }
        }
        for &(offset, len) in strip.runs {
            let mut rows = [strip.input; M];
            for m in 0..M {
                rows[m] = strip.input.add(strip.rows.get_unchecked(m) + offset);
            }
            macro_rules! step {
                ($k:expr) => {
                    let mut weights = [ops.zero(); V];
                    for v in 0..V {
                        weights[v] = ops.load_ptr(panel.add(($k * V + v) * lanes));
                    }
                    for m in 0..M {
                        let x = ops.splat(*rows[m].add($k));
                        for v in 0..V {
                            sums[m][v] = ops.mul_add(x, weights[v], sums[m][v]);
                        }
                    }
                };
            }
            // Narrow vectors leave the processor little time for the loop's own instructions.
            let unrolled = if lanes < 16 && M == ROWS && !IS_WASM { len / 4 } else { 0 };
            for _ in 0..unrolled {
                for k in 0..4 {
                    step!(k);
                }
                prefetch(ahead);
                prefetch(ahead.wrapping_add(2 * pace));
                (panel, ahead) = (panel.add(4 * V * lanes), ahead.wrapping_add(4 * pace));
                for m in 0..M {
                    rows[m] = rows[m].add(4);
                }
            }
            let rest = len - 4 * unrolled;
            for k in 0..rest {
                step!(k);
                // A tile of few rows may have all of the fetching to itself.
                for line in 0..if M < ROWS { (V * lanes).div_ceil(LINE) } else { 1 } {
                    prefetch(ahead.wrapping_add(line * LINE));
                }
                ahead = ahead.wrapping_add(pace);
            }
            panel = panel.add(rest * V * lanes);
        }
        for m in 0..M {
            for v in 0..V {
                let to = strip.out.add(m * strip.out_stride + v * lanes);
                if whole || v + 1 < V {
                    ops.store_ptr(sums[m][v], to)
                } else {
                    ops.store_ptr_mask(sums[m][v], to, mask)
                }
            }
        }
    }
    ahead
}

#[inline(always)]
pub fn prefetch(address: *const f32) {
    prefetch_into(address, false)
}

/// Into the second-level cache, or into the nearest for what is read soon.
#[inline(always)]
#[allow(unused_variables)]
pub fn prefetch_into(address: *const f32, nearest: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if nearest { _mm_prefetch(address.cast(), _MM_HINT_T0) } else { _mm_prefetch(address.cast(), _MM_HINT_T1) }
    }
}
