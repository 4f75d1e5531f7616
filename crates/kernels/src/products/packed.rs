//! The right operand of a product. Narrow weights stay narrow, and are widened a few rows at a time.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::flex::FlexTensor;
use burn::tensor::DType;
use rten_simd::ops::{BitOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use crate::products::panels::{Panel, Panels, Placement};
use crate::runtime::array::Array;
use crate::runtime::memory::Buffer;
use crate::runtime::{ahead, halves};

const FEW_ROWS: usize = 16; // for which reading a weight takes about as long as multiplying

pub struct Packed {
    pub panels: Arc<Panels>,
    coding: Coding,
    pub depth: usize,
    pub columns: usize,
}

enum Coding {
    Floats(DType),
    Steps(Blocks),
}

/// How words of several steps become weights. A block of rows has a scale and a step that is 0, for each column.
#[derive(Clone)]
pub struct Blocks {
    pub bits: usize,
    pub size: usize,
    pub scales: Arc<Panels>,
    /// By default the middle step.
    pub zeros: Option<Arc<Panels>>,
}

impl Packed {
    /// Of the matrix in the last two axes that starts at `start`. It may be narrow. No panel spans two groups of columns.
    pub fn new(x: &Array, start: usize, groups: usize) -> Self {
        if x.0.dtype() != DType::F32 {
            return Self::new(&halves::widened_matrix(x, start), 0, groups);
        }
        let placement = Placement::new(start, x.axes().skip(x.rank() - 2));
        Self::of_floats(Arc::new(Panels::new(x.storage(), &placement, groups, Buffer::new)), DType::F32)
    }

    /// Of a weight in f32, f16 or bf16, whose last axis has the columns. It is packed at its first use.
    pub fn of_weight(weight: &FlexTensor, groups: usize) -> Option<Self> {
        let placement = || Placement::of(weight.layout());
        let panels = match weight.dtype() {
            DType::F32 => Panels::of_weight::<4>(weight, groups, placement),
            DType::F16 | DType::BF16 => Panels::of_weight::<2>(weight, groups, placement),
            _ => return None,
        };
        Some(Self::of_floats(panels, weight.dtype()))
    }

    fn of_floats(panels: Arc<Panels>, dtype: DType) -> Self {
        Self { depth: panels.depth, columns: panels.columns, panels, coding: Coding::Floats(dtype) }
    }

    /// The first `depth` steps of each column.
    pub fn of_steps(words: Arc<Panels>, blocks: Blocks, depth: usize) -> Self {
        Self { depth, columns: words.columns, panels: words, coding: Coding::Steps(blocks) }
    }

    /// Lets the helpers learn the order of the weights, if a product of so many rows would wait for them.
    pub fn announce(&self, rows: usize) {
        if rows <= FEW_ROWS {
            if let Coding::Steps(Blocks { scales, zeros, .. }) = &self.coding {
                zeros.iter().chain([scales]).for_each(ahead::announce);
            }
            ahead::announce(&self.panels);
        }
    }

    /// Room for [`Packed::floats`] of so many rows.
    pub fn spare(&self, rows: usize) -> Option<Buffer> {
        let is_narrow = !matches!(self.coding, Coding::Floats(DType::F32));
        is_narrow.then(|| Buffer::new((rows + 16) * self.panels.list[0].stride))
    }

    /// Some rows of a panel: where they lie, or else widened in `spare`.
    pub fn floats<'a>(&'a self, panel: &Panel, rows: Range<usize>, spare: &'a mut Option<Buffer>) -> &'a [f32] {
        let (len, Some(spare)) = (rows.len() * panel.stride, spare) else { return self.panels.rows(panel, rows) };
        match &self.coding {
            Coding::Floats(dtype) => {
                halves::widen(*dtype, self.panels.rows(panel, rows), &mut spare[..len]);
                &spare[..len]
            }
            Coding::Steps(blocks) => {
                let (per_word, words) = (32 / blocks.bits, &*self.panels);
                let span = rows.start / per_word..rows.end.div_ceil(per_word);
                match blocks.bits {
                    4 => Decode::<4> { words, blocks, panel, span, out: spare }.dispatch(),
                    _ => Decode::<8> { words, blocks, panel, span, out: spare }.dispatch(),
                }
                &spare[rows.start % per_word * panel.stride..][..len]
            }
        }
    }

    /// Where a row of a panel is stored, or the panel ends.
    pub fn address(&self, panel: &Panel, row: usize) -> *const f32 {
        match &self.coding {
            Coding::Floats(DType::F32) => self.panels.rows(panel, row..row).as_ptr(),
            Coding::Floats(_) => self.panels.rows::<u16>(panel, row..row).as_ptr().cast(),
            Coding::Steps(Blocks { bits, .. }) => self.panels.rows(panel, row * bits / 32..row * bits / 32).as_ptr(),
        }
    }
}

struct Decode<'a, const BITS: i32> {
    words: &'a Panels,
    blocks: &'a Blocks,
    panel: &'a Panel,
    span: Range<usize>, // of the words' rows
    out: &'a mut [f32],
}

impl<const BITS: i32> SimdOp for Decode<'_, BITS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (floats, integers, Self { words, blocks, panel, span, out }) = (isa.f32(), isa.i32(), self);
        let (per_word, lowest) = (32 / BITS as usize, integers.splat((1 << BITS) - 1));
        let rows = words.rows::<i32>(panel, span.clone()).chunks_exact(panel.stride);
        for ((number, row), out) in span.zip(rows).zip(out.chunks_exact_mut(per_word * panel.stride)) {
            let block = (number * per_word) >> blocks.size.ilog2();
            let scales = blocks.scales.rows(panel, block..block + 1);
            let zeros = blocks.zeros.as_ref().map(|zeros| zeros.rows(panel, block..block + 1));
            for column in (0..panel.stride).step_by(floats.len()) {
                let (mut word, scale) = (integers.load(&row[column..]), floats.load(&scales[column..]));
                let zero = match zeros {
                    Some(zeros) => floats.load(&zeros[column..]),
                    None => floats.splat((1 << (BITS - 1)) as f32),
                };
                for k in 0..per_word {
                    let weight = floats.mul(floats.sub(integers.to_float(integers.and(word, lowest)), zero), scale);
                    // SAFETY: `out` has `per_word` rows, each of whole vectors.
                    unsafe { floats.store_ptr(weight, out.as_mut_ptr().add(k * panel.stride + column)) };
                    word = integers.shift_right::<BITS>(word);
                }
            }
        }
    }
}
