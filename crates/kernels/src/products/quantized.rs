//! Linear layers with weights of 8 bits.

use std::sync::{Arc, Mutex};

use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, FloatDType, Int, Tensor};
use rten_simd::SimdOp;
use rten_vecmath::MinMax;

use crate::fusion::lazy::{Lazy, lazy};
use crate::fusion::rounding::Rounding;
use crate::fusion::term::Term;
use crate::products::byte_panels::{BytePanels, DEEPEST, Matrix};
use crate::products::byte_product::{ByteProduct, Rows};
use crate::products::linear::burn_linear;
use crate::runtime::array::{Array, integers};
use crate::runtime::levels::{self, Grid, Levels};
use crate::runtime::threads::{self, GRAIN};
use crate::runtime::views::reshape;
use crate::runtime::{cache, held};

/// Zero points or scales.
pub enum Numbers {
    Literal(f32),
    /// Of any type.
    Stored(FlexTensor),
}

impl Numbers {
    pub fn values(&self) -> Vec<f32> {
        match self {
            Self::Literal(number) => vec![*number],
            Self::Stored(x) => x.as_slice().map_or_else(|| x.clone().into_data().iter().collect(), <[f32]>::to_vec),
        }
    }

    /// For the key of what is packed with them.
    pub fn tensor(&self) -> Option<&FlexTensor> {
        if let Self::Stored(x) = self { Some(x) } else { None }
    }

    /// The rest of that key.
    pub fn identity(&self) -> usize {
        if let Self::Literal(number) = self { number.to_bits() as usize } else { usize::MAX }
    }
}

/// The byte of this type that a number is, counted from the type's least.
pub fn position_in(dtype: DType, number: f32) -> Option<u8> {
    let least = [(DType::U8, 0.0), (DType::I8, -128.0)].into_iter().find(|pair| pair.0 == dtype)?.1;
    (number.fract() == 0.0 && (least..=least + 255.0).contains(&number)).then_some((number - least) as u8)
}

/// The matrix has its columns on the last axis, and is packed at its first use. `None` if that takes more than 8 bits.
pub fn packed(matrix: &FlexTensor, zeros: Numbers, groups: usize, run: usize) -> Option<Arc<BytePanels>> {
    let (layout, dtype) = (matrix.layout(), matrix.dtype());
    let columns = *layout.shape().last()?;
    let sources: Vec<_> = [matrix].into_iter().chain(zeros.tensor()).collect();
    let packed = cache::packed(&sources, &[zeros.identity(), groups, run], || {
        let zeros = zeros.values();
        let fits = [1, columns].contains(&zeros.len()) && layout.num_elements() / columns <= DEEPEST;
        (fits && zeros.iter().all(|&zero| position_in(dtype, zero).is_some())).then(|| {
            let zeros = zeros.iter().map(|&zero| zero as i16).cycle().take(columns).collect();
            let places = Matrix { layout: layout.clone(), is_signed: dtype == DType::I8, zeros, groups, run };
            match places.covers(matrix.data_arc().len()) {
                true => held::repacked(matrix, |bytes| BytePanels::new(bytes, places), BytePanels::unpack),
                false => Arc::new(BytePanels::new(matrix.bytes(), places)),
            }
        })
    });
    Option::clone(&packed)
}

/// `x @ (weight - zeros) * scales + bias`, where the last two have a value for each column or one for all.
pub fn linear_term(x: Levels, weight: &FlexTensor, zeros: Numbers, scales: &[f32], bias: &[f32]) -> Option<Term> {
    let [depth, columns] = weight.layout().shape().dims();
    if x.array.width() != depth || ![scales, bias].iter().all(|vector| [1, columns].contains(&vector.len())) {
        return None;
    }
    let (shape, weights) = (x.array.shape_with_width(columns), packed(weight, zeros, 1, depth)?);
    let (axes, order) = (vec![(x.array.len() / depth, [depth as isize])], (0..shape.len()).collect());
    let rows = Rows { levels: x.padded(&[], 0), axes, runs: vec![0] };
    Some(ByteProduct::new(rows, weights, scales, bias).into_term(shape, order))
}

/// A linear layer with 8-bit weights, whose input is quantised to 256 steps as it comes.
pub fn quantized_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
    scale: Tensor<1>,
    bias: Option<Tensor<1>>,
) -> Lazy<D> {
    let term = || {
        let zeros = zero.as_ref().map_or(Some(Numbers::Literal(0.0)), |zero| integers(zero).map(Numbers::Stored))?;
        let (scales, bias) = (Array::of(&scale)?.contiguous(), Array::of_optional(&bias)?.map(Array::contiguous));
        let bias = bias.as_ref().map_or(&[0.0][..], Array::values);
        linear_term(spanned(Array::of(&x)?), &integers(&weight)?, zeros, scales.values(), bias)
    };
    Lazy::or_burn(term(), || {
        let zero = zero.map(|zero| zero.cast(FloatDType::F32).unsqueeze());
        let centred = zero.into_iter().fold(weight.cast(FloatDType::F32), |weight, zero| weight - zero);
        let (whole, size) = burn_steps(x);
        let y = lazy(burn_linear(whole, centred, None)) * (scale * size).unsqueeze();
        bias.into_iter().fold(y, |y, bias| y + bias.unsqueeze()).eval()
    })
}

/// `x` in whole steps from 0, and their size.
fn burn_steps<const D: usize>(x: Tensor<D>) -> (Tensor<D>, Tensor<1>) {
    let origin = Tensor::zeros([1], &x.device());
    let all = Tensor::cat(vec![reshape(x.clone(), [x.shape().num_elements()]), origin], 0);
    let (low, high) = (all.clone().min(), all.max());
    let size = (high - low.clone()) / 255;
    let size = size.clone().mask_fill(size.equal_elem(0), 1);
    let zero = (-low / size.clone()).round().clamp(0, 255).unsqueeze();
    (((x / size.clone().unsqueeze()).round() + zero.clone()).clamp(0, 255) - zero, size)
}

/// `x` in 256 steps that span its range and 0.
fn spanned(x: Array) -> Levels {
    let x = x.contiguous();
    let (values, range) = (x.values(), Mutex::new((0.0_f32, 0.0_f32)));
    threads::for_each(values.len().div_ceil(2 * GRAIN), &|k| {
        let (low, high) = MinMax::new(values.chunks(2 * GRAIN).nth(k).unwrap()).dispatch();
        let mut range = range.lock().unwrap();
        *range = (range.0.min(low), range.1.max(high));
    });
    let (low, high) = range.into_inner().unwrap();
    let step = Some((high - low) / 255.0).filter(|&step| step != 0.0).unwrap_or(1.0);
    let grid = Grid { step, zero: (-low / step).round_ties_even() as u8 };
    let rounding = Rounding { grid, low: -f32::from(grid.zero), high: f32::from(255 - grid.zero) };
    Levels::new(x.shape(), grid, |out| {
        levels::for_each_chunk(out, GRAIN, &|first, out| rounding.run(&values[first..], step, out))
    })
}
