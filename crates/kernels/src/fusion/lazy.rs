//! Element-wise operations that are deferred, so that a chain of them takes one pass.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::rc::Rc;

use burn::tensor::{ElementConversion, Tensor, activation};

use crate::fusion::program::{Binary, Unary};
use crate::fusion::requantize::quantize;
use crate::fusion::rounding::Rounding;
use crate::fusion::term::{Kind, Term};
use crate::runtime::array::{Array, broadcast_shape};

/// A tensor that is computed by [`Lazy::eval`]. Where the kernels do not apply, Burn computes each step at once.
#[derive(Clone)]
#[must_use]
pub struct Lazy<const D: usize>(State<D>);

#[derive(Clone)]
#[allow(clippy::large_enum_variant)]
enum State<const D: usize> {
    Computed(Tensor<D>),
    Deferred(Rc<Term>),
}

/// Starts a chain.
pub fn lazy<const D: usize>(x: Tensor<D>) -> Lazy<D> {
    Lazy::or_burn(Array::of(&x).map(Term::ready), || x)
}

macro_rules! unary {
    ($($name:ident($($argument:ident),*) => $op:expr, $on_burn:expr;)*) => {$(
        pub fn $name(self, $($argument: impl ElementConversion),*) -> Self {
            $(let $argument = $argument.elem::<f64>();)*
            self.unary($op, $on_burn)
        }
    )*};
}

impl<const D: usize> Lazy<D> {
    pub(crate) fn or_burn(term: Option<Term>, on_burn: impl FnOnce() -> Tensor<D>) -> Self {
        term.map_or_else(|| Self(State::Computed(on_burn())), Self::deferred)
    }

    pub(crate) fn deferred(term: Term) -> Self {
        Self(State::Deferred(Rc::new(term)))
    }

    /// Computes the chain.
    pub fn eval(self) -> Tensor<D> {
        match self.0 {
            State::Computed(x) => x,
            State::Deferred(term) => term.evaluate().into_tensor(),
        }
    }

    /// Computes the nearest multiples of `scale`, from `low` to `high` times it. Up to 256 of them are stored in bytes.
    pub fn quantize(self, scale: f32, low: f32, high: f32) -> Tensor<D> {
        self.rounded(scale, scale, low, high)
    }

    /// [`Lazy::quantize`] for a chain that gives the number of steps.
    pub fn round_to_steps(self, step: f32, low: f32, high: f32) -> Tensor<D> {
        self.rounded(1.0, step, low, high)
    }

    fn rounded(self, divisor: f32, step: f32, low: f32, high: f32) -> Tensor<D> {
        match (self.0, Rounding::new(step, low, high)) {
            (State::Deferred(term), Some(rounding)) => quantize(term, divisor, rounding).into_tensor(),
            (state, _) => ((Self(state) / divisor).round().clamp(low, high) * step).eval(),
        }
    }

    fn unary(self, op: Unary, on_burn: impl FnOnce(Tensor<D>) -> Tensor<D>) -> Self {
        Self(match self.0 {
            State::Computed(x) => State::Computed(on_burn(x)),
            State::Deferred(x) => State::Deferred(Rc::new(Term { shape: x.shape.clone(), kind: Kind::Unary(op, x) })),
        })
    }

    fn binary(self, op: Binary, other: Self, on_burn: fn(Tensor<D>, Tensor<D>) -> Tensor<D>) -> Self {
        let term = match (&self.0, &other.0) {
            (State::Deferred(a), State::Deferred(b)) => broadcast_shape(&a.shape, &b.shape)
                .map(|shape| Term { shape, kind: Kind::Binary(op, a.clone(), b.clone()) }),
            _ => None,
        };
        Self::or_burn(term, || on_burn(self.eval(), other.eval()))
    }

    unary! {
        abs() => Unary::Abs, Tensor::abs;
        clamp(low, high) => Unary::Clamp(low as f32, high as f32), |x| x.clamp(low, high);
        clamp_max(high) => Unary::Clamp(f32::NEG_INFINITY, high as f32), |x| x.clamp_max(high);
        clamp_min(low) => Unary::Clamp(low as f32, f32::INFINITY), |x| x.clamp_min(low);
        cos() => Unary::Cos, Tensor::cos;
        erf() => Unary::Erf, Tensor::erf;
        exp() => Unary::Exp, Tensor::exp;
        gelu() => Unary::Gelu, activation::gelu;
        gelu_tanh() => Unary::GeluTanh, activation::gelu_approximate;
        hard_swish() => Unary::HardSwish, activation::hard_swish;
        leaky_relu(slope) => Unary::LeakyRelu(slope as f32), |x| activation::leaky_relu(x, slope);
        log() => Unary::Log, Tensor::log;
        recip() => Unary::Recip, Tensor::recip;
        relu() => Unary::Clamp(0.0, f32::INFINITY), activation::relu;
        round() => Unary::Round, Tensor::round;
        sigmoid() => Unary::Sigmoid, activation::sigmoid;
        silu() => Unary::Silu, activation::silu;
        sin() => Unary::Sin, Tensor::sin;
        sqrt() => Unary::Sqrt, Tensor::sqrt;
        square() => Unary::Square, Tensor::<D>::square;
        tanh() => Unary::Tanh, Tensor::tanh;
    }
}

macro_rules! arithmetic {
    ($($trait:ident, $method:ident, $with_number:expr;)*) => {$(
        impl<const D: usize> $trait for Lazy<D> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$trait, other, Tensor::$method)
            }
        }

        impl<const D: usize> $trait<Tensor<D>> for Lazy<D> {
            type Output = Self;

            fn $method(self, other: Tensor<D>) -> Self {
                self.$method(lazy(other))
            }
        }

        impl<const D: usize> $trait<f32> for Lazy<D> {
            type Output = Self;

            fn $method(self, number: f32) -> Self {
                self.unary($with_number(number), |x| $trait::$method(x, number))
            }
        }
    )*};
}

// Adding -0.0 changes nothing, not even the sign of a zero.
arithmetic! {
    Add, add, |number: f32| Unary::Affine(1.0, number);
    Sub, sub, |number: f32| Unary::Affine(1.0, -number);
    Mul, mul, |number: f32| Unary::Affine(number, -0.0);
    Div, div, Unary::Over;
}

impl<const D: usize> Neg for Lazy<D> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Affine(-1.0, -0.0), Tensor::neg)
    }
}
