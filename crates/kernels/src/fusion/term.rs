//! A tree of work that has not been done yet, and how it becomes one pass.

use std::rc::Rc;

use crate::fusion::program::{Binary, Program, Step, Unary};
use crate::fusion::rounding::{Requantization, Rounding};
use crate::runtime::array::{Array, permuted};
use crate::runtime::levels::{self, Levels};
use crate::runtime::threads::{self, GRAIN};

/// Fills its output, and runs the program on each part while that is still in the cache.
pub type Fill = Box<dyn Fn(&mut [f32], &Program)>;
/// Fills its output with the rounded results.
pub type FillBytes = Box<dyn Fn(&mut [u8], &Requantization)>;

const ROUNDED: usize = 2048; // floats that wait for their rounding

pub struct Term {
    pub shape: Vec<usize>,
    pub kind: Kind,
}

pub enum Kind {
    Ready(Array),
    /// With the order of its output's axes in memory. One that sums integers can also give bytes.
    Layer(Vec<usize>, Fill, Option<FillBytes>),
    Unary(Unary, Rc<Term>),
    Binary(Binary, Rc<Term>, Rc<Term>),
}

impl Term {
    pub fn ready(x: Array) -> Self {
        Self { shape: x.shape().to_vec(), kind: Kind::Ready(x) }
    }

    pub fn layer(shape: Vec<usize>, order: Vec<usize>, fill: impl Fn(&mut [f32], &Program) + 'static) -> Self {
        Self { shape, kind: Kind::Layer(order, Box::new(fill), None) }
    }

    /// Its values, if they are levels already, or whole levels times a number.
    pub fn levels(&self) -> Option<Levels> {
        match &self.kind {
            Kind::Ready(x) => Levels::of(x),
            Kind::Unary(Unary::Affine(step, shift), x) if *shift == 0.0 && shift.is_sign_negative() => {
                x.levels().filter(|x| x.grid.step == 1.0).map(|x| x.with_step(*step))
            }
            _ => None,
        }
    }

    pub fn evaluate(self: Rc<Self>) -> Array {
        if let Kind::Ready(x) = &self.kind {
            return x.clone();
        }
        if let Some(levels) = self.levels() {
            return levels.array;
        }
        let mut plan = Plan { shape: self.shape.clone(), ..Plan::default() };
        plan.add(&self);
        drop(self); // an input that only the tree held can now be overwritten
        plan.run()
    }

    /// The levels of its values over `divisor`. Without a layer, those values are never stored.
    pub fn evaluate_rounded(self: Rc<Self>, divisor: f32, rounding: Rounding) -> Array {
        let mut plan = Plan { shape: self.shape.clone(), ..Plan::default() };
        plan.add(&self);
        drop(self);
        match plan.layer {
            Some(_) => Rc::new(Self::ready(plan.run())).evaluate_rounded(divisor, rounding),
            None => plan.round(divisor, rounding),
        }
    }
}

#[derive(Default)]
struct Plan {
    shape: Vec<usize>,
    steps: Vec<Step>,
    terms: Vec<*const Term>, // what each step computes
    inputs: Vec<Array>,
    layer: Option<Rc<Term>>,
}

impl Plan {
    fn add(&mut self, term: &Rc<Term>) -> usize {
        if let Some(step) = self.terms.iter().position(|&known| known == Rc::as_ptr(term)) {
            return step;
        }
        let step = match &term.kind {
            // A smaller term is computed once, and not for each element that it is broadcast to.
            _ if term.shape != self.shape => self.input(term),
            Kind::Unary(op, x) => Step::Unary(*op, self.add(x)),
            Kind::Binary(op, a, b) => Step::Binary(*op, self.add(a), self.add(b)),
            Kind::Layer(..) if self.layer.is_none() => {
                self.layer = Some(term.clone());
                Step::Output
            }
            _ => self.input(term),
        };
        self.terms.push(Rc::as_ptr(term));
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn input(&mut self, term: &Rc<Term>) -> Step {
        self.inputs.push(term.clone().evaluate());
        Step::Input(self.inputs.len() - 1)
    }

    fn round(self, divisor: f32, rounding: Rounding) -> Array {
        let order = order_of(&self.inputs, &self.shape);
        let shape = permuted(&self.shape, &order);
        let inputs: Vec<_> =
            self.inputs.into_iter().map(|x| untransposed(x.permute(&order)).broadcast(&shape)).collect();
        let program = Program::new(&self.steps, &inputs);
        let round = |first: usize, out: &mut [u8]| {
            let mut floats = [0.0; ROUNDED];
            for (first, out) in (first..).step_by(ROUNDED).zip(out.chunks_mut(ROUNDED)) {
                rounding.run(program.values(first, &mut floats[..out.len()]), divisor, out);
            }
        };
        Levels::new(&shape, rounding.grid, |out| levels::for_each_chunk(out, 2 * GRAIN, &round)).array.unpermute(&order)
    }

    fn run(self) -> Array {
        let Self { shape, mut steps, inputs, layer, .. } = self;
        let (order, fill) = match layer.as_deref().map(|term| &term.kind) {
            Some(Kind::Layer(order, fill, _)) => (order.clone(), Some(fill)),
            _ => (order_of(&inputs, &shape), None),
        };
        let in_memory = permuted(&shape, &order);
        let mut inputs: Vec<_> = inputs.into_iter().map(|x| untransposed(x.permute(&order))).collect();
        let is_spare = |x: &mut Array| fill.is_none() && x.shape() == in_memory && x.values_mut().is_some();
        let spare = inputs.iter_mut().position(is_spare).map(|k| take_input(&mut inputs, &mut steps, k));
        let inputs: Vec<_> = inputs.into_iter().map(|x| x.broadcast(&in_memory)).collect();
        let program = Program::new(&steps, &inputs);
        let mut out = spare.unwrap_or_else(|| Array::new(&in_memory, |_| ()));
        let values = out.values_mut().expect("nothing else refers to the output");
        match fill {
            Some(fill) => fill(values, &program),
            None => threads::for_each_chunk(values, GRAIN, &|first, part| program.run(first, part)),
        }
        out.unpermute(&order)
    }
}

/// The output lies in memory as the first whole input does.
fn order_of(inputs: &[Array], shape: &[usize]) -> Vec<usize> {
    let whole = inputs.iter().find(|x| x.shape() == shape && !x.is_broadcast());
    whole.map_or_else(|| (0..shape.len()).collect(), Array::order)
}

/// A large input that lies across the output is read faster in tiles, beforehand.
fn untransposed(x: Array) -> Array {
    let across = x.axes().rfind(|(size, _)| *size > 1).is_some_and(|(_, stride)| stride.abs() > 1);
    if across && x.len() > GRAIN { x.contiguous() } else { x }
}

/// Makes an input the output.
fn take_input(inputs: &mut Vec<Array>, steps: &mut [Step], taken: usize) -> Array {
    for step in steps {
        match step {
            Step::Input(k) if *k == taken => *step = Step::Output,
            Step::Input(k) if *k > taken => *k -= 1,
            _ => {}
        }
    }
    inputs.remove(taken)
}
