//! One step of a recurrent layer. The sums of a few hidden units' gates become their next state at once.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Sigmoid, Tanh};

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
        4 * self.padded
    }

    #[inline(always)]
    pub fn of(self, part: Part, row: usize) -> usize {
        let number = match part {
            Part::Hidden(step) => step % 2,
            Part::Memory => 2,
            Part::Reset => 3,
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
        Step { sweep: self, step, weights, rows, panels }.dispatch()
    }
}

struct Step<'a> {
    sweep: &'a Sweep<'a>,
    step: usize,
    weights: &'a Panels,
    rows: Range<usize>,
    panels: Range<usize>,
}

type Sums<I> = [<I as Isa>::F32; MOST_VECTORS];

impl SimdOp for Step<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (&Self { sweep, step, weights, ref rows, ref panels }, lanes) = (&self, isa.f32().len());
        let (stage, hidden, places, inputs) = (weights.stage, weights.hidden, sweep.places, sweep.inputs);
        let (&[steps, batch, width], &[per_step, per_row, _]) = (inputs.shape(), inputs.strides()) else { return };
        let time = if sweep.is_backward { steps - 1 - step } else { step };
        let inputs = &inputs.storage()[inputs.offset() + time * per_step as usize..];
        let (groups, gates) = (stage.groups(), stage.gates().len());
        let has_32_registers = lanes == 16 || cfg!(target_arch = "aarch64");
        let tiles = rows.len().div_ceil(if has_32_registers { MOST_ROWS } else { 12 / (groups * gates) });
        let (height, size) = (rows.len().div_ceil(tiles), (hidden + 1) * groups * gates * lanes);
        let source = if stage == Stage::Candidate { Part::Reset } else { Part::Hidden(step) };
        let mut sums = [[isa.f32().zero(); MOST_VECTORS]; MOST_ROWS];
        for number in 0..panels.len() {
            // Going to and fro, a step starts on the weights that the last one has left in the cache.
            let number = if step.is_multiple_of(2) { panels.start + number } else { panels.end - 1 - number };
            let panel = &weights.values[number * size..][..size];
            let mut first = rows.start;
            while first < rows.end {
                let count = height.min(rows.end - first);
                let states = places.of(source, first)..places.of(source, first + count - 1) + hidden;
                let tile = Tile { states: sweep.state.pointer(states), stride: places.per_row(), hidden, panel };
                macro_rules! multiply {
                    ($($count:literal)*) => {
                        match (count, groups * gates) {
                            $(($count, 3) => tile.multiply::<I, $count, 3>(isa, &mut sums),
                              ($count, _) => tile.multiply::<I, $count, 4>(isa, &mut sums),)*
                            _ => unreachable!(),
                        }
                    };
                }
                // SAFETY: `pointer` has checked the rows, and a stage does not write the part that it multiplies.
                unsafe { multiply!(1 2 3 4 5 6) };
                for (row, sums) in (first..).zip(&sums[..count]) {
                    for group in 0..groups {
                        let unit = (number * groups + group) * lanes;
                        if unit < hidden {
                            let units = Units {
                                isa,
                                step: &self,
                                inputs: &inputs[row * per_row as usize..][unit..width],
                                output: ((time * batch + row) * sweep.directions + sweep.direction) * hidden + unit,
                                has_ended: sweep.lengths.is_some_and(|lengths| lengths[row] <= time as i64),
                                row,
                                first: unit,
                                count: lanes.min(hidden - unit),
                            };
                            units.finish(&sums[group * gates..]);
                        }
                    }
                }
                first += count;
            }
        }
    }
}

struct Tile<'a> {
    states: *const f32,
    stride: usize,
    hidden: usize,
    panel: &'a [f32],
}

impl Tile<'_> {
    /// Indices, and not iterators or closures, keep the sums in registers.
    ///
    /// # Safety
    /// `states` has `M` rows of `hidden` floats, `stride` apart, which nothing writes meanwhile.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn multiply<I: Isa, const M: usize, const V: usize>(&self, isa: I, out: &mut [Sums<I>; MOST_ROWS]) {
        let ops = isa.f32();
        assert!(self.panel.len() == (self.hidden + 1) * V * ops.len());
        let (mut even, mut odd) = ([[ops.zero(); V]; M], [[ops.zero(); V]; M]);
        // SAFETY: the caller vouches for the states, and the assertion for the panel.
        unsafe {
            macro_rules! add_row {
                ($sums:ident, $k:expr) => {
                    let weights = self.panel.as_ptr().add(($k + 1) * V * ops.len());
                    // The shorter side is the one to hold in registers.
                    for outer in 0..M.max(V) {
                        for inner in 0..M.min(V) {
                            let (m, v) = if M < V { (inner, outer) } else { (outer, inner) };
                            let x = ops.splat(*self.states.add(m * self.stride + $k));
                            $sums[m][v] = ops.mul_add(x, ops.load_ptr(weights.add(v * ops.len())), $sums[m][v]);
                        }
                    }
                };
            }
            for m in 0..M {
                for v in 0..V {
                    even[m][v] = ops.load_ptr(self.panel.as_ptr().add(v * ops.len()));
                }
            }
            for pair in 0..self.hidden / 2 {
                add_row!(even, 2 * pair);
                // A single row has too few sums to keep the processor busy, and gets a second set.
                if M == 1 {
                    add_row!(odd, 2 * pair + 1);
                } else {
                    add_row!(even, 2 * pair + 1);
                }
            }
            if self.hidden % 2 == 1 {
                add_row!(even, self.hidden - 1);
            }
        }
        for m in 0..M {
            for v in 0..V {
                out[m][v] = if M == 1 { ops.add(even[m][v], odd[m][v]) } else { even[m][v] };
            }
        }
    }
}

/// Up to one vector of a row's hidden units. Only [`Sweep::advance`] makes these, so no other thread writes them.
struct Units<'a, I: Isa> {
    isa: I,
    step: &'a Step<'a>,
    inputs: &'a [f32],
    output: usize,
    has_ended: bool,
    row: usize,
    first: usize,
    count: usize,
}

impl<I: Isa> Units<'_, I> {
    /// From the state's part of each gate to the next state.
    #[inline(always)]
    fn finish(&self, sums: &[I::F32]) {
        let (isa, ops, step) = (self.isa, self.isa.f32(), self.step.step);
        let old = self.load(Part::Hidden(step));
        if self.has_ended {
            self.store(old, Part::Hidden(step + 1));
            return self.emit(ops.zero());
        }
        let new = match self.step.weights.stage {
            Stage::Lstm => {
                let admitted = Sigmoid {}.eval(isa, self.gate(0, sums[0]));
                let shown = Sigmoid {}.eval(isa, self.gate(1, sums[1]));
                let kept = ops.mul(Sigmoid {}.eval(isa, self.gate(2, sums[2])), self.load(Part::Memory));
                let memory = ops.mul_add(admitted, Tanh {}.eval(isa, self.gate(3, sums[3])), kept);
                self.store(memory, Part::Memory);
                ops.mul(shown, Tanh {}.eval(isa, memory))
            }
            Stage::Gru => {
                let update = Sigmoid {}.eval(isa, self.gate(0, sums[0]));
                let reset = Sigmoid {}.eval(isa, self.gate(1, sums[1]));
                self.blend(update, old, Tanh {}.eval(isa, self.gate(2, ops.mul(reset, sums[2]))))
            }
            Stage::UpdateAndReset => {
                self.store(Sigmoid {}.eval(isa, self.gate(0, sums[0])), Part::Memory);
                return self.store(ops.mul(Sigmoid {}.eval(isa, self.gate(1, sums[1])), old), Part::Reset);
            }
            Stage::Candidate => self.blend(self.load(Part::Memory), old, Tanh {}.eval(isa, self.gate(2, sums[0]))),
            Stage::Tanh => Tanh {}.eval(isa, self.gate(0, sums[0])),
            Stage::Relu => ops.max(ops.zero(), self.gate(0, sums[0])),
        };
        self.store(new, Part::Hidden(step + 1));
        self.emit(new);
    }

    #[inline(always)]
    fn blend(&self, update: I::F32, old: I::F32, candidate: I::F32) -> I::F32 {
        let ops = self.isa.f32();
        ops.mul_add(ops.sub(ops.one(), update), candidate, ops.mul(update, old))
    }

    /// Adds the input's part of a gate.
    #[inline(always)]
    fn gate(&self, number: usize, from_state: I::F32) -> I::F32 {
        let (ops, given) = (self.isa.f32(), &self.inputs[number * self.step.weights.hidden..][..self.count]);
        ops.add(from_state, if given.len() == ops.len() { ops.load(given) } else { ops.load_pad(given).0 })
    }

    #[inline(always)]
    fn pointer(&self, part: Part) -> *mut f32 {
        let start = self.step.sweep.places.of(part, self.row) + self.first;
        self.step.sweep.state.pointer(start..start + self.isa.f32().len())
    }

    #[inline(always)]
    fn load(&self, part: Part) -> I::F32 {
        // SAFETY: `pointer` checks the range, which no other thread writes.
        unsafe { self.isa.f32().load_ptr(self.pointer(part)) }
    }

    #[inline(always)]
    fn store(&self, x: I::F32, part: Part) {
        // SAFETY: `pointer` checks the range. Other threads read only the part that this stage multiplies.
        unsafe { self.isa.f32().store_ptr(x, self.pointer(part)) }
    }

    #[inline(always)]
    fn emit(&self, x: I::F32) {
        let (ops, to) = (self.isa.f32(), self.step.sweep.outputs.pointer(self.output..self.output + self.count));
        // SAFETY: `pointer` checks the range, the mask keeps to it, and each output has one row, step and unit.
        unsafe {
            if self.count == ops.len() {
                ops.store_ptr(x, to)
            } else {
                ops.store_ptr_mask(x, to, ops.first_n_mask(self.count))
            }
        }
    }
}
