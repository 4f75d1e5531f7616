//! Linear layers with weights of 8 bits.

use std::sync::{Arc, Mutex};

use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, FloatDType, Int, Tensor};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::{Isa, SimdOp};
use rten_tensor::NdTensorView;
use rten_vecmath::MinMax;

use crate::fusion::lazy::{Lazy, lazy};
use crate::fusion::term::Term;
use crate::products::linear::{burn_linear, linear};
use crate::runtime::array::{Array, integers};
use crate::runtime::cache;
use crate::runtime::memory::Buffer;
use crate::runtime::threads::{self, GRAIN};
use crate::runtime::views::reshape;

type IntegerGemm = GemmExecutor<u8, i8, i32>;

/// A linear layer with 8-bit weights, whose input is quantised to 256 steps as it comes.
pub fn quantized_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
    scale: Tensor<1>,
    bias: Option<Tensor<1>>,
) -> Lazy<D> {
    let centred = || {
        let zero = zero.clone().map(|zero| zero.cast(FloatDType::F32).unsqueeze());
        zero.into_iter().fold(weight.clone().cast(FloatDType::F32), |weight, zero| weight - zero)
    };
    let sources: Option<Vec<_>> = [integers(&weight)].into_iter().chain(zero.iter().map(integers)).collect();
    let (sums, scale) = match (Array::of(&x).filter(|x| x.width() == weight.dims()[0]), sources) {
        (Some(array), Some(sources)) => {
            let array = array.contiguous();
            let steps = Steps::spanning(array.values());
            let packed = cache::packed(&sources.iter().collect::<Vec<_>>(), &[], || match pack(&sources) {
                Some(packed) => Weights::Integers(Arc::new(packed)),
                None => Weights::Floats(centred()),
            });
            let sums = match &*packed {
                Weights::Integers(packed) => Lazy::deferred(integer_product(&array, steps, packed.clone())),
                Weights::Floats(floats) => {
                    let whole = (lazy(x) / steps.size).round().clamp(-steps.zero, 255.0 - steps.zero);
                    linear(whole.eval(), floats.clone(), None)
                }
            };
            (sums, scale * steps.size)
        }
        _ => {
            let (whole, size) = burn_steps(x);
            (lazy(burn_linear(whole, centred(), None)), scale * size)
        }
    };
    bias.into_iter().fold(sums * scale.unsqueeze(), |y, bias| y + bias.unsqueeze())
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

#[derive(Clone, Copy)]
struct Steps {
    size: f32,
    zero: f32, // the step that is 0
}

impl Steps {
    fn spanning(values: &[f32]) -> Self {
        let range = Mutex::new((0.0_f32, 0.0_f32));
        threads::for_each(values.len().div_ceil(4 * GRAIN), &|k| {
            let (low, high) = MinMax::new(values.chunks(4 * GRAIN).nth(k).unwrap()).dispatch();
            let mut range = range.lock().unwrap();
            *range = (range.0.min(low), range.1.max(high));
        });
        let (low, high) = range.into_inner().unwrap();
        let size = Some((high - low) / 255.0).filter(|&size| size != 0.0).unwrap_or(1.0);
        Self { size, zero: (-low / size).round_ties_even().clamp(0.0, 255.0) }
    }
}

struct Quantize<'a>(Steps, &'a [f32], &'a mut [u8]);

impl SimdOp for Quantize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let Self(Steps { size, zero }, values, bytes) = self;
        for (byte, x) in bytes.iter_mut().zip(values) {
            // Adding 2^23 leaves a small whole number in the last bits; unlike `as`, it becomes vector code.
            *byte = (((x / size).round_ties_even() + zero).clamp(0.0, 255.0) + 8388608.0).to_bits() as u8;
        }
    }
}

#[allow(clippy::large_enum_variant)]
enum Weights {
    Integers(Arc<PackedBMatrix<i8>>),
    /// Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which large weights would overflow.
    Floats(Tensor<2>),
}

/// Of a weight and its optional zero points, unless this processor cannot multiply them exactly.
fn pack(sources: &[FlexTensor]) -> Option<PackedBMatrix<i8>> {
    let signed = |x: &FlexTensor| {
        let x = x.to_contiguous();
        let unsigned = || Some(x.as_slice::<u8>()?.iter().map(|&byte| (byte ^ 128) as i8).collect());
        x.as_slice::<i8>().map(<[i8]>::to_vec).or_else(unsigned)
    };
    let (values, [depth, columns]) = (signed(&sources[0])?, sources[0].layout().shape().dims());
    let implied = || Some(vec![if sources[0].dtype() == DType::U8 { i8::MIN } else { 0 }]);
    let zeros: Vec<_> = sources.get(1).map_or_else(implied, signed)?.into_iter().cycle().take(columns).collect();
    let gemm = IntegerGemm::new();
    if gemm.may_saturate() && values.iter().any(|value| value.unsigned_abs() > 64) {
        return None;
    }
    let matrix = NdTensorView::from_data([depth, columns], &values[..]);
    gemm.prepack_b_quantized(matrix, QuantParams { zero_point: &zeros }).ok()
}

fn integer_product(x: &Array, steps: Steps, packed: Arc<PackedBMatrix<i8>>) -> Term {
    let (values, depth, mut bytes) = (x.values(), x.width(), Buffer::new(x.len().div_ceil(4)));
    threads::for_each_chunk(&mut bytes, GRAIN / 4, &|first, part| {
        Quantize(steps, &values[4 * first..], bytemuck::cast_slice_mut(part)).dispatch()
    });
    let (rows, shape) = (x.len() / depth, x.shape_with_width(GemmInputB::Packed(&packed).cols()));
    Term::layer(shape, (0..x.rank()).collect(), move |out, then| {
        let matrix = NdTensorView::from_data([rows, depth], &bytemuck::cast_slice::<_, u8>(&bytes)[..rows * depth]);
        let zeros = vec![steps.zero as u8; rows];
        let options = GemmOptions { a_quant: Some(QuantParams { zero_point: &zeros }), ..Default::default() };
        let (a, b) = (GemmInputA::Unpacked(matrix), GemmInputB::Packed(&packed));
        IntegerGemm::new().gemm(bytemuck::cast_slice_mut(out), a, b, options).expect("the sizes agree");
        threads::for_each_chunk(out, GRAIN, &|first, sums| {
            sums.iter_mut().for_each(|sum| *sum = sum.to_bits() as i32 as f32);
            then.run(first, sums);
        });
    })
}
