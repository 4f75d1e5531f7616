//! A tree of work that has not been done yet, and how it becomes one pass.

use std::rc::Rc;

use crate::fusion::program::{Binary, Program, Step, Unary};
use crate::runtime::array::{Array, permuted};
use crate::runtime::threads::{self, GRAIN};

/// Fills its output, and runs the program on each part while that is still in the cache.
pub type Fill = Box<dyn Fn(&mut [f32], &Program)>;

pub struct Term {
    pub shape: Vec<usize>,
    pub kind: Kind,
}

pub enum Kind {
    Ready(Array),
    /// With the order of its output's axes in memory.
    Layer(Vec<usize>, Fill),
    Unary(Unary, Rc<Term>),
    Binary(Binary, Rc<Term>, Rc<Term>),
}

impl Term {
    pub fn ready(x: Array) -> Self {
        Self { shape: x.shape().to_vec(), kind: Kind::Ready(x) }
    }

    pub fn layer(shape: Vec<usize>, order: Vec<usize>, fill: impl Fn(&mut [f32], &Program) + 'static) -> Self {
        Self { shape, kind: Kind::Layer(order, Box::new(fill)) }
    }

    pub fn evaluate(self: Rc<Self>) -> Array {
        if let Kind::Ready(x) = &self.kind {
            return x.clone();
        }
        let mut plan = Plan { shape: self.shape.clone(), ..Plan::default() };
        plan.add(&self);
        drop(self); // an input that only the tree held can now be overwritten
        plan.run()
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

    fn run(self) -> Array {
        let Self { shape, mut steps, inputs, layer, .. } = self;
        let whole = |x: &Array| x.shape() == shape && !x.is_broadcast();
        let (order, fill) = match layer.as_deref().map(|term| &term.kind) {
            Some(Kind::Layer(order, fill)) => (order.clone(), Some(fill)),
            _ => (inputs.iter().find(|x| whole(x)).map_or_else(|| (0..shape.len()).collect(), Array::order), None),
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
