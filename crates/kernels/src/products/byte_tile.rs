//! The inner loop of products in 8 bits: a few rows times one panel of columns, summed in registers.
//!
//! A word is four neighbouring bytes of a row. For each word that it meets, a panel has four weights for each column.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::products::dot::{Dot, DotOp, Words};
use crate::products::instructions::dispatch;
use crate::products::tile::prefetch;
use crate::runtime::levels::widened;

/// The stride of the sums, and the most columns of a panel.
pub const BLOCK: usize = 64;
/// The most words whose products are added in 16 bits, where the processor takes that detour.
pub const BUNDLE: usize = 3;

/// What the processor's instructions mean for the weights.
#[derive(Clone, Copy)]
pub struct Format {
    pub lanes: usize,
    /// The columns of a panel.
    pub width: usize,
    /// The rows of a tile.
    pub height: usize,
    pub saturates: bool,
    /// What the inner loop takes away from each byte of a row.
    pub shift: i32,
}

impl Format {
    pub fn native() -> Self {
        struct Ask;
        impl DotOp for Ask {
            type Output = Format;

            fn eval<D: Dot>(self, dot: D) -> Format {
                Format::of(dot)
            }
        }
        dispatch(Ask)
    }

    #[inline(always)]
    fn of<D: Dot>(dot: D) -> Self {
        let lanes = dot.isa().i32().len();
        let has_32_registers = lanes == 16 || cfg!(target_arch = "aarch64");
        let (width, height) = (lanes * if has_32_registers { 4 } else { 2 }, if D::SATURATES { 4 } else { 6 });
        Self { lanes, width, height, saturates: D::SATURATES, shift: if D::UNSIGNED { 0 } else { 128 } }
    }

    /// The columns that a panel stores, if it has so many.
    pub fn padded(self, columns: usize) -> usize {
        columns.div_ceil(self.lanes).next_power_of_two() * self.lanes
    }
}

/// `out = rows * panel`, for any number of rows.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub input: *const u8,
    /// Where each row starts in the input.
    pub rows: &'a [usize],
    /// Where the words that the panel meets lie in a row: those in bundles of three, of two, and of one.
    pub offsets: [&'a [usize]; BUNDLE],
    pub panel: *const i32,
    /// Padded.
    pub width: usize,
    /// Whether each column meets a byte of its own, with the first of its weights, as in a depthwise convolution.
    pub is_depthwise: bool,
    pub out: *mut i32,
    /// The panel that comes next, which is fetched meanwhile.
    pub ahead: *const i32,
}

impl Strip<'_> {
    /// # Safety
    /// - `width` is what the native [`Format`] pads a panel to, and only one that saturates has bundles of several.
    /// - For each row and offset, `input` has four bytes from their sum on; or `width`, if it is depthwise.
    /// - `panel` has `width` words for each offset.
    /// - `out` has `width` sums for each row, [`BLOCK`] apart, which nothing else touches.
    pub unsafe fn multiply(self) {
        if self.is_depthwise { dispatch(Checked::<true>(self)) } else { dispatch(Checked::<false>(self)) }
    }
}

struct Checked<'a, const DEPTHWISE: bool>(Strip<'a>);

impl<const DEPTHWISE: bool> DotOp for Checked<'_, DEPTHWISE> {
    type Output = ();

    #[inline(always)]
    fn eval<D: Dot>(self, dot: D) {
        let Format { lanes, width, .. } = Format::of(dot);
        // SAFETY: only `Strip::multiply` makes this.
        unsafe {
            match self.0.width / lanes {
                1 => tiles::<D, 1, DEPTHWISE>(dot, self.0),
                4 if width == 4 * lanes => tiles::<D, 4, DEPTHWISE>(dot, self.0),
                _ => tiles::<D, 2, DEPTHWISE>(dot, self.0),
            }
        }
    }
}

/// # Safety
/// As for [`Strip::multiply`], and the strip is `V` vectors wide.
#[inline(always)]
unsafe fn tiles<D: Dot, const V: usize, const DEPTHWISE: bool>(dot: D, mut strip: Strip) {
    // The tiles share out the fetching of the next panel.
    let pace = strip.width.div_ceil((strip.rows.len() / Format::of(dot).height).max(2));
    while !strip.rows.is_empty() {
        // SAFETY: the caller's promise holds for the rows that are left, and a tile takes at most their number.
        unsafe {
            match strip.rows.len() {
                6.. if const { !D::SATURATES } => tile::<D, 6, V, DEPTHWISE>(dot, &mut strip, pace),
                4.. => tile::<D, 4, V, DEPTHWISE>(dot, &mut strip, pace),
                _ => tile::<D, 1, V, DEPTHWISE>(dot, &mut strip, pace),
            }
        }
    }
}

/// Takes `M` rows from the strip.
///
/// # Safety
/// As for [`tiles`], and the strip has at least `M` rows.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // indices keep the sums in registers
unsafe fn tile<D: Dot, const M: usize, const V: usize, const DEPTHWISE: bool>(dot: D, strip: &mut Strip, pace: usize) {
    let ops = dot.isa().i32();
    let mut tile = Tile { dot, rows: [strip.input; M], sums: [[ops.zero(); V]; M], panel: strip.panel, pace };
    // SAFETY: the caller vouches for the strip.
    unsafe {
        for m in 0..M {
            tile.rows[m] = strip.input.add(strip.rows[m]);
        }
        if const { D::SATURATES } {
            tile.add::<3, DEPTHWISE>(strip.offsets[0], &mut strip.ahead);
            tile.add::<2, DEPTHWISE>(strip.offsets[1], &mut strip.ahead);
        }
        tile.add::<1, DEPTHWISE>(strip.offsets[2], &mut strip.ahead);
        for m in 0..M {
            for v in 0..V {
                ops.store_ptr(tile.sums[m][v], strip.out.add(m * BLOCK + v * ops.len()));
            }
        }
    }
    (strip.rows, strip.out) = (&strip.rows[M..], strip.out.wrapping_add(M * BLOCK));
}

struct Tile<D: Dot, const M: usize, const V: usize> {
    dot: D,
    rows: [*const u8; M],
    sums: [[Words<D>; V]; M],
    panel: *const i32,
    pace: usize,
}

impl<D: Dot, const M: usize, const V: usize> Tile<D, M, V> {
    /// Adds the products of bundles of `N` words.
    ///
    /// # Safety
    /// The rows and the panel must have what [`Strip::multiply`] demands for these offsets.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn add<const N: usize, const DEPTHWISE: bool>(&mut self, offsets: &[usize], ahead: &mut *const i32) {
        let (dot, ops) = (self.dot, self.dot.isa().i32());
        for bundle in offsets.as_chunks::<N>().0 {
            for m in 0..M {
                let mut partial = if D::SATURATES { [ops.zero(); V] } else { self.sums[m] };
                for n in 0..N {
                    for v in 0..V {
                        // SAFETY: the caller's promise.
                        unsafe {
                            let x = self.rows[m].add(bundle[n]);
                            let x = match DEPTHWISE {
                                true => widened(dot.isa(), x.add(v * ops.len())),
                                false => ops.splat(x.cast::<i32>().read_unaligned()),
                            };
                            let x = if D::UNSIGNED { x } else { ops.xor(x, ops.splat(i32::from_ne_bytes([128; 4]))) };
                            partial[v] =
                                dot.add_small(partial[v], x, ops.load_ptr(self.panel.add((n * V + v) * ops.len())));
                        }
                    }
                }
                for v in 0..V {
                    self.sums[m][v] =
                        if D::SATURATES { ops.add(self.sums[m][v], dot.total(partial[v])) } else { partial[v] };
                }
            }
            prefetch(ahead.cast());
            (self.panel, *ahead) = (self.panel.wrapping_add(N * V * ops.len()), ahead.wrapping_add(N * self.pace));
        }
    }
}
