//! One step of a recurrent layer. A product gives the state's part of each gate, and a few passes give the next state.

use std::ops::Range;

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::products::tile;
use crate::runtime::array::Array;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::Shared;

const MOST_VECTORS: usize = 4; // in a row of a panel
const MOST_ROWS: usize = 6; // in a tile

/// A product with the state, and what follows it. Gates are in ONNX's order.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Lstm,
    Gru,
    /// The first half of a GRU that resets its state before the product.
    UpdateAndReset,
    /// Its second half.
    Candidate,
    Tanh,
    Relu,
}

impl Stage {
    pub fn gates(self) -> Range<usize> {
        match self {
            Self::Lstm => 0..4,
            Self::Gru => 0..3,
            Self::UpdateAndReset => 0..2,
            Self::Candidate => 2..3,
            Self::Tanh | Self::Relu => 0..1,
        }
    }

    /// The vectors of hidden units that a panel has for each gate.
    fn groups(self) -> usize {
        MOST_VECTORS / self.gates().len()
    }
}

/// A stage's weights. Each panel has all gates of some hidden units: their biases, then a row for each input.
pub struct Panels {
    stage: Stage,
    values: Buffer,
    hidden: usize,
    pub count: usize,
}

impl Panels {
    /// The layers are equally wide, and side by side they have a block of columns for each gate of the cell.
    pub fn new(stage: Stage, layers: &[(Array, Option<Array>)]) -> Self {
        let (hidden, width, lanes) = (layers[0].0.shape()[0], layers[0].0.width(), tile::widths().0);
        let (units, gates) = (stage.groups() * lanes, stage.gates());
        let (count, stride) = (hidden.div_ceil(units), units * gates.len());
        let mut values = Buffer::new(sizes::product(&[count, hidden + 1, stride]));
        values.fill(0.0);
        for (unit, gate) in (0..hidden).flat_map(|unit| gates.clone().map(move |gate| (unit, gate))) {
            let ((weight, bias), column) = (&layers[(gate * hidden + unit) / width], (gate * hidden + unit) % width);
            let vector = unit % units / lanes * gates.len() + gate - gates.start;
            let start = unit / units * (hidden + 1) * stride + vector * lanes + unit % lanes;
            values[start] = bias.as_ref().map_or(0.0, |bias| bias.storage()[bias.position(1, column)]);
            let (storage, top, down) = (weight.storage(), weight.position(2, column), weight.strides()[0]);
            for (k, value) in (0..).zip(values[start + stride..].iter_mut().step_by(stride).take(hidden)) {
                *value = storage[top.wrapping_add_signed(k * down)];
            }
        }
        Self { stage, values, hidden, count }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }
}

/// The parts of a row's state.
#[derive(Clone, Copy)]
pub enum Part {
    /// The hidden state before this step. It takes turns between two places.
    Hidden(usize),
    /// An LSTM's cell, or a GRU's update gate between its two stages.
    Memory,
    /// The hidden state times the reset gate.
    Reset,
    /// For each vector of hidden units, a vector for each gate.
    Gates,
}

/// Where the parts of each row lie in a buffer. They are padded to whole panels.
#[derive(Clone, Copy)]
pub struct Places {
    padded: usize,
}

impl Places {
    pub fn new(hidden: usize) -> Self {
        Self { padded: hidden.next_multiple_of(MOST_VECTORS * tile::widths().0) }
    }

    #[inline(always)]
    pub fn per_row(self) -> usize {
        8 * self.padded
    }

    #[inline(always)]
    pub fn of(self, part: Part, row: usize) -> usize {
        let number = match part {
            Part::Hidden(step) => step % 2,
            Part::Memory => 2,
            Part::Reset => 3,
            Part::Gates => 4,
        };
        row * self.per_row() + number * self.padded
    }
}

/// One direction's way through the sequence.
pub struct Sweep<'a> {
    /// `[time, batch, gates * hidden]`, with dense rows.
    pub inputs: &'a Array,
    pub lengths: Option<&'a [i64]>,
    pub is_backward: bool,
    pub state: Shared<'a>,
    pub places: Places,
    /// `[time, batch, directions, hidden]`
    pub outputs: &'a Shared<'a>,
    pub direction: usize,
    pub directions: usize,
}

impl Sweep<'_> {
    /// Takes some rows and some panels through a stage.
    ///
    /// # Safety
    /// Meanwhile, other threads may work on these rows of this sweep only in the same step and stage, on other panels.
    pub unsafe fn advance(&self, step: usize, weights: &Panels, rows: Range<usize>, panels: Range<usize>) {
        Multiply(Step { sweep: self, step, weights, rows: &rows, panels: &panels }).dispatch();
        Finish(Step { sweep: self, step, weights, rows: &rows, panels: &panels }).dispatch();
    }
}

/// Only [`Sweep::advance`] makes one, so no other thread touches what it writes.
struct Step<'a> {
    sweep: &'a Sweep<'a>,
    step: usize,
    weights: &'a Panels,
    rows: &'a Range<usize>,
    panels: &'a Range<usize>,
}

/// Gives the state's part of each gate.
struct Multiply<'a>(Step<'a>);

impl SimdOp for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (Step { sweep: Sweep { state, places, .. }, step, weights, rows, panels }, lanes) =
            (self.0, isa.f32().len());
        let (stage, hidden, stride) = (weights.stage, weights.hidden, places.per_row());
        let vectors = stage.groups() * stage.gates().len();
        let has_32_registers = lanes == 16 || cfg!(target_arch = "aarch64");
        let tiles = rows.len().div_ceil(if has_32_registers { MOST_ROWS } else { 12 / vectors });
        let (height, width) = (rows.len().div_ceil(tiles), vectors * lanes);
        let source = if stage == Stage::Candidate { Part::Reset } else { Part::Hidden(step) };
        for number in 0..panels.len() {
            // Going to and fro, a step starts on the weights that the last one has left in the cache.
            let number = if step.is_multiple_of(2) { panels.start + number } else { panels.end - 1 - number };
            let (panel, mut first) =
                (&weights.values[number * (hidden + 1) * width..][..(hidden + 1) * width], rows.start);
            while first < rows.end {
                let count = height.min(rows.end - first);
                let (from, to) = (places.of(source, first), places.of(Part::Gates, first) + number * width);
                let states = state.pointer(from..from + (count - 1) * stride + hidden);
                let tile =
                    Tile { states, out: state.pointer(to..to + (count - 1) * stride + width), stride, hidden, panel };
                macro_rules! multiply {
                    ($($count:literal)*) => {
                        match (count, vectors) {
                            $(($count, 3) => tile.multiply::<I, $count, 3>(isa),
                              ($count, _) => tile.multiply::<I, $count, 4>(isa),)*
                            _ => unreachable!(),
                        }
                    };
                }
                // SAFETY: `pointer` has checked the rows. No thread writes the part that a stage multiplies.
                unsafe { multiply!(1 2 3 4 5 6) };
                first += count;
            }
        }
    }
}

struct Tile<'a> {
    states: *const f32,
    out: *mut f32,
    stride: usize,
    hidden: usize,
    panel: &'a [f32],
}

impl Tile<'_> {
    /// Indices, and not iterators or closures, keep the sums in registers.
    ///
    /// # Safety
    /// There are `M` rows, `stride` apart: of `hidden` floats that nothing writes in `states`, and of `V` vectors that
    /// nothing else touches in `out`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn multiply<I: Isa, const M: usize, const V: usize>(&self, isa: I) {
        let (ops, lanes) = (isa.f32(), isa.f32().len());
        assert!(self.panel.len() == (self.hidden + 1) * V * lanes);
        let (mut even, mut odd) = ([[ops.zero(); V]; M], [[ops.zero(); V]; M]);
        // SAFETY: the caller vouches for the rows, and the assertion for the panel.
        unsafe {
            macro_rules! add_row {
                ($sums:ident, $k:expr) => {
                    let weights = self.panel.as_ptr().add(($k + 1) * V * lanes);
                    // The shorter side is the one to hold in registers.
                    for outer in 0..M.max(V) {
                        for inner in 0..M.min(V) {
                            let (m, v) = if M < V { (inner, outer) } else { (outer, inner) };
                            let x = ops.splat(*self.states.add(m * self.stride + $k));
                            $sums[m][v] = ops.mul_add(x, ops.load_ptr(weights.add(v * lanes)), $sums[m][v]);
                        }
                    }
                };
            }
            for m in 0..M {
                for v in 0..V {
                    even[m][v] = ops.load_ptr(self.panel.as_ptr().add(v * lanes));
                }
            }
            // A single row has too few sums to keep the processor busy, and gets a second set.
            let pairs = if M == 1 { self.hidden / 2 } else { 0 };
            for pair in 0..pairs {
                add_row!(even, 2 * pair);
                add_row!(odd, 2 * pair + 1);
            }
            for k in 2 * pairs..self.hidden {
                add_row!(even, k);
            }
            for m in 0..M {
                for v in 0..V {
                    let sum = if M == 1 { ops.add(even[m][v], odd[m][v]) } else { even[m][v] };
                    ops.store_ptr(sum, self.out.add(m * self.stride + v * lanes));
                }
            }
        }
    }
}

/// Gives the next state. No pass has two activations of which one waits for the other.
struct Finish<'a>(Step<'a>);

impl SimdOp for Finish<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (Step { sweep, step, weights, rows, panels }, ops, lanes) = (self.0, isa.f32(), isa.f32().len());
        let (stage, hidden, inputs) = (weights.stage, weights.hidden, sweep.inputs);
        let (&[steps, batch, _], &[per_step, per_row, _]) = (inputs.shape(), inputs.strides()) else { return };
        let time = if sweep.is_backward { steps - 1 - step } else { step };
        let inputs = &inputs.storage()[inputs.offset() + time * per_step as usize..];
        let (first, gates) = (panels.start * stage.groups() * lanes, stage.gates().len());
        let count = (panels.len() * stage.groups() * lanes).min(hidden.saturating_sub(first));
        let padded = count.next_multiple_of(lanes);
        for row in rows.clone().filter(|_| count > 0) {
            let range = |part, vectors| {
                let start = sweep.places.of(part, row) + first * vectors;
                start..start + padded * vectors
            };
            let output = ((time * batch + row) * sweep.directions + sweep.direction) * hidden + first;
            // SAFETY: these are this step's own units, and no thread writes the old state.
            let (sums, memory, new, output, old) = unsafe {
                (
                    sweep.state.part(range(Part::Gates, gates)),
                    sweep.state.part(range(Part::Memory, 1)),
                    sweep.state.part(range(
                        if stage == Stage::UpdateAndReset { Part::Reset } else { Part::Hidden(step + 1) },
                        1,
                    )),
                    sweep.outputs.part(output..output + count),
                    std::slice::from_raw_parts(sweep.state.pointer(range(Part::Hidden(step), 1)), padded),
                )
            };
            if sweep.lengths.is_some_and(|lengths| lengths[row] <= time as i64) {
                new.copy_from_slice(old);
                output.fill(0.0);
                continue;
            }
            let given = &inputs[row * per_row as usize + first..];
            macro_rules! pass {
                (|$k:ident| $result:expr => $to:expr) => {
                    for $k in (0..padded).step_by(lanes) {
                        let result = $result;
                        ops.store(result, &mut $to);
                    }
                };
            }
            macro_rules! sum {
                ($k:expr, $gate:expr) => {
                    sums[$k * gates + $gate * lanes..]
                };
            }
            macro_rules! given {
                ($k:expr, $gate:expr) => {
                    match &given[$gate * hidden + $k..] {
                        given if given.len() >= lanes => ops.load(given),
                        given => ops.load_pad(given).0,
                    }
                };
            }
            macro_rules! gate {
                ($k:expr, $gate:expr) => {
                    ops.add(ops.load(&sum!($k, $gate)), given!($k, $gate))
                };
            }
            match stage {
                Stage::Lstm => {
                    for gate in 0..3 {
                        pass!(|k| sigmoid(isa, gate!(k, gate)) => sum!(k, gate));
                    }
                    pass!(|k| {
                        let kept = ops.mul(ops.load(&sum!(k, 2)), ops.load(&memory[k..]));
                        ops.mul_add(ops.load(&sum!(k, 0)), tanh(isa, gate!(k, 3)), kept)
                    } => memory[k..]);
                    pass!(|k| ops.mul(ops.load(&sum!(k, 1)), tanh(isa, ops.load(&memory[k..]))) => new[k..]);
                }
                Stage::Gru => {
                    pass!(|k| sigmoid(isa, gate!(k, 0)) => memory[k..]);
                    pass!(|k| ops.mul_add(sigmoid(isa, gate!(k, 1)), ops.load(&sum!(k, 2)), given!(k, 2)) => new[k..]);
                    pass!(|k| blend(isa, &memory[k..], &old[k..], ops.load(&new[k..])) => new[k..]);
                }
                Stage::UpdateAndReset => {
                    pass!(|k| sigmoid(isa, gate!(k, 0)) => memory[k..]);
                    pass!(|k| ops.mul(sigmoid(isa, gate!(k, 1)), ops.load(&old[k..])) => new[k..]);
                    continue;
                }
                Stage::Candidate => {
                    pass!(|k| blend(isa, &memory[k..], &old[k..], ops.add(ops.load(&sum!(k, 0)), given!(k, 2))) => new[k..]);
                }
                Stage::Tanh => pass!(|k| tanh(isa, gate!(k, 0)) => new[k..]),
                Stage::Relu => pass!(|k| ops.max(ops.zero(), gate!(k, 0)) => new[k..]),
            }
            output.copy_from_slice(&new[..count]);
        }
    }
}

/// A GRU's next state, from the sum for its candidate.
#[inline(always)]
fn blend<I: Isa>(isa: I, update: &[f32], old: &[f32], candidate: I::F32) -> I::F32 {
    let (ops, update) = (isa.f32(), isa.f32().load(update));
    ops.mul_add(ops.sub(ops.one(), update), tanh(isa, candidate), ops.mul(update, ops.load(old)))
}

/// A ratio of polynomials, fitted on 0..9 to a relative error of 3e-7 in f32. It has half the steps of one by `exp`.
#[inline(always)]
fn tanh<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    const ABOVE: [f32; 5] = [1.341_972e-8, 2.066_123_3e-5, 3.498_996_4e-3, 0.133_839_82, 1.0];
    const BELOW: [f32; 5] = [7.804_700_3e-7, 3.291_037_3e-4, 2.589_021e-2, 0.467_173_04, 1.0];
    let ops = isa.f32();
    // `min` and `max` give their second operand where one is NaN, so a NaN stays.
    let x = ops.min(ops.splat(9.0), ops.max(ops.splat(-9.0), x));
    let (square, mut above, mut below) = (ops.mul(x, x), ops.splat(ABOVE[0]), ops.splat(BELOW[0]));
    for k in 1..ABOVE.len() {
        above = ops.mul_add(above, square, ops.splat(ABOVE[k]));
        below = ops.mul_add(below, square, ops.splat(BELOW[k]));
    }
    ops.div(ops.mul(above, x), below)
}

#[inline(always)]
fn sigmoid<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let (ops, half) = (isa.f32(), isa.f32().splat(0.5));
    ops.mul_add(tanh(isa, ops.mul(x, half)), half, half)
}
