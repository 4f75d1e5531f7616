//! LSTM, GRU and RNN layers, from the input's part of their gates on. Shapes and the gates' order are ONNX's.

use std::sync::Arc;

use burn::module::Param;
use burn::nn::Linear;
use burn::tensor::activation::{relu, sigmoid};
use burn::tensor::{Int, Tensor, module};

use crate::layers::cells::{Panels, Part, Places, Stage, Sweep};
use crate::runtime::array::Array;
use crate::runtime::memory::Buffer;
use crate::runtime::threads::{self, Shared};
use crate::runtime::{cache, sizes, strided};

const LEAST_SHARE: usize = 1 << 15; // weights in one step that are worth a thread's waiting for the others
const FEWEST_ROWS: usize = 3; // that make good use of reading a weight

/// A layer that takes the hidden state: its weight, `[hidden, outputs]`, and its bias.
#[derive(Clone)]
pub struct Recurrence(pub Tensor<2>, pub Option<Tensor<1>>);

impl Recurrence {
    pub fn of(layer: &Linear) -> Self {
        Self(layer.weight.val(), layer.bias.as_ref().map(Param::val))
    }
}

/// One direction of a recurrent layer.
#[derive(Clone)]
pub struct Direction {
    inputs: Tensor<3>,
    layers: Vec<Recurrence>,
    state: Vec<Tensor<2>>,
    is_backward: bool,
}

impl Direction {
    /// `inputs` is `[time, batch, gates * hidden]`, and each part of the state is `[batch, hidden]`.
    pub fn forward(inputs: Tensor<3>, layers: impl Into<Vec<Recurrence>>, state: impl Into<Vec<Tensor<2>>>) -> Self {
        Self { inputs, layers: layers.into(), state: state.into(), is_backward: false }
    }

    /// From the last step to the first.
    pub fn backward(inputs: Tensor<3>, layers: impl Into<Vec<Recurrence>>, state: impl Into<Vec<Tensor<2>>>) -> Self {
        Self { is_backward: true, ..Self::forward(inputs, layers, state) }
    }
}

/// Of each row. Beyond its length, a row keeps its state, and its outputs are 0.
type Lengths = Option<Tensor<1, Int>>;

/// The outputs, `[time, directions, batch, hidden]`, then the last hidden states and cells, `[directions, batch, hidden]`.
pub fn lstm<const N: usize>(directions: [Direction; N], lengths: Lengths) -> (Tensor<4>, Tensor<3>, Tensor<3>) {
    let (outputs, [hidden, memory]) = recur(&[Stage::Lstm], &directions, lengths);
    (outputs, hidden, memory)
}

/// As [`lstm`], without cells. With a layer for each gate, the reset gate applies before the product.
pub fn gru<const N: usize>(directions: [Direction; N], lengths: Lengths) -> (Tensor<4>, Tensor<3>) {
    let resets_first = directions[0].layers.len() == 3;
    let stages: &[Stage] = if resets_first { &[Stage::UpdateAndReset, Stage::Candidate] } else { &[Stage::Gru] };
    let (outputs, [hidden]) = recur(stages, &directions, lengths);
    (outputs, hidden)
}

/// As [`lstm`], without cells.
pub fn tanh_rnn<const N: usize>(directions: [Direction; N], lengths: Lengths) -> (Tensor<4>, Tensor<3>) {
    let (outputs, [hidden]) = recur(&[Stage::Tanh], &directions, lengths);
    (outputs, hidden)
}

/// As [`lstm`], without cells.
pub fn relu_rnn<const N: usize>(directions: [Direction; N], lengths: Lengths) -> (Tensor<4>, Tensor<3>) {
    let (outputs, [hidden]) = recur(&[Stage::Relu], &directions, lengths);
    (outputs, hidden)
}

fn recur<const S: usize>(stages: &[Stage], directions: &[Direction], lengths: Lengths) -> (Tensor<4>, [Tensor<3>; S]) {
    let (outputs, state) =
        on_flex(stages, directions, &lengths).unwrap_or_else(|| on_burn(stages, directions, &lengths));
    (outputs, state.try_into().expect("the state has the wrong number of parts"))
}

/// A direction on flex.
struct Prepared {
    inputs: Array,
    weights: Arc<Vec<Panels>>,
    is_backward: bool,
}

fn prepare(stages: &[Stage], direction: &Direction, [steps, batch, hidden]: [usize; 3]) -> Option<Prepared> {
    let width = stages.last()?.gates().end * hidden;
    let inputs = Array::of(&direction.inputs).filter(|inputs| inputs.shape() == [steps, batch, width])?;
    let arrays = |Recurrence(weight, bias): &Recurrence| {
        let (weight, bias) = (Array::of(weight)?, Array::of_optional(bias)?);
        let fits = weight.shape()[0] == hidden && weight.width() * direction.layers.len() == width;
        (fits && bias.iter().all(|bias| bias.len() == weight.width())).then_some((weight, bias))
    };
    let layers: Vec<_> = direction.layers.iter().map(arrays).collect::<Option<_>>()?;
    let sources: Vec<_> = layers.iter().flat_map(|(weight, bias)| bias.iter().chain([weight]).map(|x| &x.0)).collect();
    let pack = || stages.iter().map(|&stage| Panels::new(stage, &layers)).collect();
    let weights = cache::packed(&sources, &[stages[0] as usize], pack);
    Some(Prepared { inputs: inputs.with_dense_rows(), weights, is_backward: direction.is_backward })
}

fn on_flex(stages: &[Stage], directions: &[Direction], lengths: &Lengths) -> Option<(Tensor<4>, Vec<Tensor<3>>)> {
    let ([steps, batch, _], [_, hidden]) = (directions[0].inputs.dims(), directions[0].state[0].dims());
    let (count, parts, places) = (directions.len(), directions[0].state.len(), Places::new(hidden));
    let prepared = directions.iter().map(|direction| prepare(stages, direction, [steps, batch, hidden]));
    let prepared: Vec<_> = prepared.collect::<Option<_>>()?;
    lengths.iter().all(|lengths| lengths.dims() == [batch]).then_some(())?;
    let lengths: Option<Vec<i64>> = lengths.as_ref().map(|lengths| lengths.to_data().iter().collect());

    let mut state = Buffer::new(sizes::product(&[count, batch, places.per_row()]));
    state.fill(0.0);
    for (number, direction) in directions.iter().enumerate() {
        for (given, part) in direction.state.iter().zip([Part::Hidden(0), Part::Memory]) {
            let given = Array::of(given).filter(|given| given.shape() == [batch, hidden])?;
            for row in 0..batch {
                let to = &mut state[places.of(part, number * batch + row)..][..hidden];
                strided::read_run(given.storage(), given.position(1, row), given.strides()[1], to);
            }
        }
    }
    // The directions lie side by side, as the next layer takes them.
    let outputs = Array::new(&[steps, batch, count, hidden], |outputs| {
        let (outputs, states) = (Shared::new(outputs), state.chunks_mut(batch * places.per_row()));
        let sweeps = prepared.iter().zip(states).enumerate().map(|(direction, (own, state))| {
            let (inputs, is_backward, state) = (&own.inputs, own.is_backward, Shared::new(state));
            let (lengths, outputs) = (lengths.as_deref(), &outputs);
            (
                Sweep { inputs, lengths, is_backward, state, places, outputs, direction, directions: count },
                &own.weights[..],
            )
        });
        run(&sweeps.collect::<Vec<_>>(), steps, batch);
    });
    let last = |part| {
        Array::new(&[count, batch, hidden], |out| {
            for (row, out) in out.chunks_mut(hidden).enumerate() {
                out.copy_from_slice(&state[places.of(part, row)..][..hidden]);
            }
        })
    };
    let last = [Part::Hidden(steps), Part::Memory].into_iter().take(parts).map(last).map(Array::into_tensor);
    Some((outputs.permute(&[0, 2, 1, 3]).into_tensor(), last.collect()))
}

/// Directions and rows need nothing from each other. If they are too few for the threads, these share each step.
fn run(sweeps: &[(Sweep, &[Panels])], steps: usize, batch: usize) {
    let (per_sweep, weights) = (threads::count().div_ceil(sweeps.len()), sweeps[0].1);
    let size = weights.iter().map(Panels::len).min().unwrap_or(0);
    let spans = (size.saturating_mul(batch.div_ceil(FEWEST_ROWS)) / LEAST_SHARE).min(per_sweep);
    if spans > 1 && batch < per_sweep * FEWEST_ROWS {
        for (step, stage) in (0..steps).flat_map(|step| (0..weights.len()).map(move |stage| (step, stage))) {
            threads::for_each(sweeps.len() * spans, &|task| {
                let (sweep, weights) = &sweeps[task / spans];
                let panels = sizes::share(weights[stage].count, spans, task % spans);
                // SAFETY: all tasks are in the same step and stage, and those of one sweep have other panels.
                unsafe { sweep.advance(step, &weights[stage], 0..batch, panels) };
            });
        }
        return;
    }
    let bands = per_sweep.min(batch);
    let sweep_band = |task: usize| {
        let ((sweep, weights), rows) = (&sweeps[task / bands], sizes::share(batch, bands, task % bands));
        for (step, stage) in (0..steps).flat_map(|step| weights.iter().map(move |stage| (step, stage))) {
            // SAFETY: each task has its rows of its sweep alone.
            unsafe { sweep.advance(step, stage, rows.clone(), 0..stage.count) };
        }
    };
    match size.saturating_mul(steps * batch) < 4 * LEAST_SHARE {
        true => (0..sweeps.len() * bands).for_each(sweep_band),
        false => threads::for_each(sweeps.len() * bands, &sweep_band),
    }
}

fn on_burn(stages: &[Stage], directions: &[Direction], lengths: &Lengths) -> (Tensor<4>, Vec<Tensor<3>>) {
    let ([steps, batch, _], first) = (directions[0].inputs.dims(), &directions[0].state[0]);
    let (count, hidden) = (directions.len(), first.dims()[1]);
    let (device, parts) = (first.device(), 0..directions[0].state.len());
    let nothing = || Tensor::zeros([steps, count, batch, hidden], (&device, first.dtype()));
    if batch * hidden == 0 {
        return (nothing(), parts.map(|_| Tensor::zeros([count, batch, hidden], (&device, first.dtype()))).collect());
    }
    let (outputs, states): (Vec<_>, Vec<_>) =
        directions.iter().map(|own| sweep_on_burn(stages[0], own, lengths)).unzip();
    let last = parts.map(|part| Tensor::stack(states.iter().map(|state| state[part].clone()).collect(), 0));
    let stacked = outputs.into_iter().map(|outputs| Tensor::stack::<3>(outputs, 0));
    (if steps == 0 { nothing() } else { Tensor::stack(stacked.collect(), 1) }, last.collect())
}

/// The output of each step, and the last state.
fn sweep_on_burn(stage: Stage, own: &Direction, lengths: &Lengths) -> (Vec<Tensor<2>>, Vec<Tensor<2>>) {
    let ([steps, ..], mut state, mut outputs) = (own.inputs.dims(), own.state.clone(), Vec::new());
    for time in (0..steps).map(|step| if own.is_backward { steps - 1 - step } else { step }) {
        let new = step_on_burn(stage, own.inputs.clone().narrow(0, time, 1).squeeze_dim(0), &own.layers, &state);
        let Some(lengths) = lengths else {
            outputs.push(new[0].clone());
            state = new;
            continue;
        };
        let has_ended = lengths.clone().lower_equal_elem(time as i64).unsqueeze_dim::<2>(1).expand(new[0].dims());
        outputs.push(new[0].clone().mask_fill(has_ended.clone(), 0));
        state = new.into_iter().zip(state).map(|(new, old)| new.mask_where(has_ended.clone(), old)).collect();
    }
    if own.is_backward {
        outputs.reverse();
    }
    (outputs, state)
}

fn step_on_burn(stage: Stage, given: Tensor<2>, layers: &[Recurrence], state: &[Tensor<2>]) -> Vec<Tensor<2>> {
    let (old, [_, hidden]) = (|| state[0].clone(), state[0].dims());
    let layer = |number: usize, x| module::linear(x, layers[number].0.clone(), layers[number].1.clone());
    let part = |x: &Tensor<2>, gate: usize| x.clone().narrow(1, gate * hidden, hidden);
    let blend =
        |update: Tensor<2>, candidate: Tensor<2>| vec![(-update.clone() + 1) * candidate.tanh() + update * old()];
    let kept = layer(0, old());
    let gate = |number| part(&given, number) + part(&kept, number);
    match stage {
        Stage::Lstm => {
            let memory = sigmoid(gate(2)) * state[1].clone() + sigmoid(gate(0)) * gate(3).tanh();
            vec![sigmoid(gate(1)) * memory.clone().tanh(), memory]
        }
        Stage::Gru => blend(sigmoid(gate(0)), part(&given, 2) + sigmoid(gate(1)) * part(&kept, 2)),
        Stage::UpdateAndReset | Stage::Candidate => {
            let reset = sigmoid(part(&given, 1) + layer(1, old()));
            blend(sigmoid(gate(0)), part(&given, 2) + layer(2, reset * old()))
        }
        Stage::Tanh => vec![gate(0).tanh()],
        Stage::Relu => vec![relu(gate(0))],
    }
}
