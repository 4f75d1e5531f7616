//! Linear layers with weights of 8 and 4 bits.

use std::mem::MaybeUninit;

use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, FloatDType, Int, Tensor};
use rten_gemm::{BlockQuantizedGemm, BlockQuantizedMatrix, GemmExecutor, GemmInputA, GemmInputB};
use rten_gemm::{GemmOptions, PackedBMatrix, QuantParams};
use rten_simd::SimdOp;
use rten_tensor::{Contiguous, NdTensorView};
use rten_vecmath::MinMax;

use crate::array::{Array, integers};
use crate::lazy::{Lazy, lazy};
use crate::linear::linear;
use crate::{cache, threads};

type IntegerGemm = GemmExecutor<u8, i8, i32>;

/// A linear layer with 8-bit weights, whose input is quantised to 256 steps as it comes.
pub fn quantized_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
    scale: Tensor<1>,
    bias: Option<Tensor<1>>,
) -> Lazy<D> {
    let (low, high) = range(&x);
    let step = (high - low.clone()) / 255;
    let step = step.clone().mask_fill(step.equal_elem(0), 1);
    let origin = (-low / step.clone()).round().clamp(0, 255);
    let steps = (lazy(x) / step.clone().unsqueeze()).round() + origin.clone().unsqueeze();
    let sums = sums(steps.clamp(0, 255), origin, weight, zero);
    bias.into_iter().fold(sums * (step * scale).unsqueeze(), |y, bias| y + bias.unsqueeze())
}

/// The least and the greatest of 0 and the elements.
fn range<const D: usize>(x: &Tensor<D>) -> (Tensor<1>, Tensor<1>) {
    let number = |value: f32| Tensor::full([1], value, (&x.device(), x.dtype()));
    match Array::of(x) {
        Some(array) => extremes(array).map(number).into(),
        None if x.dims().contains(&0) => (number(0.0), number(0.0)),
        None => (x.clone().min().clamp_max(0), x.clone().max().clamp_min(0)),
    }
}

fn extremes(x: Array) -> [f32; 2] {
    let order = x.order();
    let (low, high) = MinMax::new(x.permute(&order).contiguous().values()).dispatch();
    [low.min(0.0), high.max(0.0)]
}

enum Weights {
    Integers(PackedBMatrix<i8>),
    /// Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which large weights would overflow.
    Floats(Array),
}

/// `(steps - origin) @ (weight - zero)`
fn sums<const D: usize>(
    steps: Lazy<D>,
    origin: Tensor<1>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
) -> Lazy<D> {
    let centred = || {
        let zero = zero.clone().map(|zero| zero.cast(FloatDType::F32).unsqueeze());
        zero.into_iter().fold(weight.clone().cast(FloatDType::F32), |weight, zero| weight - zero)
    };
    let sources: Option<Vec<_>> = [integers(&weight)].into_iter().chain(zero.iter().map(integers)).collect();
    let weights = sources.map(|sources| {
        cache::packed(&sources.iter().collect::<Vec<_>>(), &[], || {
            pack(&sources).or_else(|| Array::of(&centred()).map(Weights::Floats))
        })
    });
    let floats = match weights.as_deref() {
        Some(Some(Weights::Integers(packed))) => {
            let steps = steps.eval();
            if let (Some(steps), Some(origin)) = (Array::of(&steps), Array::of(&origin)) {
                return lazy(integer_product(steps.contiguous(), origin.values()[0] as u8, packed).into_tensor());
            }
            return linear(steps - origin.unsqueeze(), centred(), None);
        }
        Some(Some(Weights::Floats(floats))) => floats.clone().into_tensor(),
        _ => centred(),
    };
    linear((steps - origin.unsqueeze()).eval(), floats, None)
}

/// Of a weight and its optional zero points, unless this processor cannot multiply them exactly.
fn pack(sources: &[FlexTensor]) -> Option<Weights> {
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
    gemm.prepack_b_quantized(matrix, QuantParams { zero_point: &zeros }).ok().map(Weights::Integers)
}

fn integer_product(steps: Array, origin: u8, packed: &PackedBMatrix<i8>) -> Array {
    let (rows, columns) = (steps.len() / steps.width(), GemmInputB::Packed(packed).cols());
    // Adding 2^23 leaves a small whole number in the last bits; unlike `as`, it becomes vector code.
    let bytes: Vec<_> = steps.values().iter().map(|step| (step + 8388608.0).to_bits() as u8).collect();
    let (matrix, origins) = (NdTensorView::from_data([rows, steps.width()], &bytes[..]), vec![origin; rows]);
    let options = GemmOptions { a_quant: Some(QuantParams { zero_point: &origins }), ..Default::default() };
    Array::new(&steps.shape_with_width(columns), |out| {
        let (a, b) = (GemmInputA::Unpacked(matrix), GemmInputB::Packed(packed));
        IntegerGemm::new().gemm(bytemuck::cast_slice_mut(out), a, b, options).expect("the sizes agree");
        threads::for_each_chunk(out, threads::GRAIN, &|_, sums| {
            sums.iter_mut().for_each(|sum| *sum = sum.to_bits() as i32 as f32)
        });
    })
}

/// A linear layer with weights `[outputs, blocks, bytes]` of 4 bits, the lower half of a byte first. Each
/// block has a scale, and a step that is 0: by default 8.
pub fn packed_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
) -> Lazy<D> {
    let ([outputs, blocks, bytes], mut shape) = (weight.dims(), x.dims());
    let fast = || block_product(Array::of(&x)?, &integers(&weight)?.to_contiguous(), Array::of(&scales)?);
    let Some(product) = fast() else {
        let halves = vec![weight.clone().bitwise_and_scalar(15), weight.bitwise_right_shift_scalar(4)];
        let steps = Tensor::stack::<4>(halves, 3).reshape([outputs, blocks, 2 * bytes]).cast(FloatDType::F32);
        let steps = steps - zeros.unwrap_or_else(|| scales.full_like(8)).unsqueeze_dim(2);
        let rows = (steps * scales.unsqueeze_dim(2)).flatten::<2>(1, 2).slice_dim(1, ..shape[D - 1]);
        return lazy(burn::tensor::module::linear(x, rows.transpose(), bias));
    };
    let mut y = lazy(product.into_tensor());
    if let Some(zeros) = zeros {
        // The product took 8 for every zero; the difference weighs on the sum of each block's inputs.
        shape[D - 1] = blocks;
        let sums = x.reshape([-1, 2 * bytes as i64]).sum_dim(1).reshape(shape);
        y = y - burn::tensor::module::linear(sums, ((lazy(zeros) - 8.0) * scales).eval().transpose(), None);
    }
    bias.into_iter().fold(y, |y, bias| y + bias.unsqueeze())
}

fn block_product(x: Array, weight: &FlexTensor, scales: Array) -> Option<Array> {
    let ([outputs, blocks, bytes], x, scales) = (weight.layout().shape().dims(), x.contiguous(), scales.contiguous());
    (x.width() == 2 * blocks * bytes && scales.shape() == [outputs, blocks]).then_some(())?;
    let steps = Contiguous::new(NdTensorView::from_data([outputs, blocks, bytes], weight.as_slice::<u8>()?))?;
    let scales = Contiguous::new(NdTensorView::from_data([outputs, blocks], scales.values()))?;
    let (matrix, rows) = (BlockQuantizedMatrix::new(steps, scales, 4).ok()?, x.len() / x.width());
    let mut done = false;
    let result = Array::new(&x.shape_with_width(outputs), |out| {
        done = if rows == 1 {
            // SAFETY: the product writes only initialised floats.
            let out = unsafe { &mut *(out as *mut [f32] as *mut [MaybeUninit<f32>]) };
            BlockQuantizedGemm::new()
                .batched_gemm_uninit(out, NdTensorView::from_data([1, 1, x.width()], x.values()), matrix)
                .is_ok()
        } else {
            let a = GemmInputA::Unpacked(NdTensorView::from_data([rows, x.width()], x.values()));
            GemmExecutor::<f32>::new().gemm(out, a, GemmInputB::BlockQuantized(matrix), GemmOptions::default()).is_ok()
        }
    });
    done.then_some(result)
}
