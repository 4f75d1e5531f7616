//! Linear layers with weights of 4 or 8 bits, in blocks that each have a scale.

use burn::tensor::{DType, FloatDType, Int, Tensor};

use crate::fusion::lazy::Lazy;
use crate::fusion::term::Term;
use crate::products::linear::{burn_linear, product_term};
use crate::products::packed::{Blocks, Packed};
use crate::products::panels::{Panels, Placement};
use crate::products::rounded::Rounded;
use crate::runtime::array::{Array, integers};
use crate::runtime::cache;

macro_rules! layers {
    ($($(#[$doc:meta])* $name:ident, $bits:literal, $rounds:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name<const D: usize>(
            x: Tensor<D>,
            weight: Tensor<3, Int>,
            scales: Tensor<2>,
            zeros: Option<Tensor<2>>,
            bias: Option<Tensor<1>>,
        ) -> Lazy<D> {
            let layer = Layer { bits: $bits, weight, scales, zeros, bias };
            let term = Array::of(&x).and_then(|x| layer.term(x, $rounds));
            Lazy::or_burn(term, || layer.on_burn(x))
        }
    )*};
}

layers! {
    /// A linear layer with weights `[outputs, blocks, bytes]` of 4 bits, the lower half of a byte first. Each
    /// block has a scale, and a step that is 0: by default 8.
    packed_linear, 4, false;
    /// [`packed_linear`], which may round each block of its input to 8 bits.
    rounded_linear, 4, true;
    /// [`packed_linear`] for weights of 8 bits. By default the step 128 is 0.
    block_linear, 8, false;
}

struct Layer {
    bits: usize,
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
}

impl Layer {
    fn term(&self, x: Array, rounds: bool) -> Option<Term> {
        let ([outputs, count, bytes], bias) = (self.weight.dims(), Array::of_optional(&self.bias)?);
        let (size, weight) = (bytes * 8 / self.bits, integers(&self.weight)?);
        let start = weight.layout().contiguous_offsets()?.0;
        let has_words = weight.dtype() == DType::U8 && size >= 16 && size.is_power_of_two() && start.is_multiple_of(4);
        if !has_words || x.width().div_ceil(size) != count || bias.as_ref().is_some_and(|bias| bias.len() != outputs) {
            return None;
        }
        let (scales, zeros) = (Array::of(&self.scales)?, Array::of_optional(&self.zeros)?);
        if zeros.iter().chain([&scales]).any(|x| x.shape() != [outputs, count]) {
            return None;
        }
        let sources: Vec<_> = [&weight, &scales.0].into_iter().chain(zeros.as_ref().map(|x| &x.0)).collect();
        let steps = cache::packed(&sources, &[self.bits], || {
            let by_blocks = |x: &Array| {
                let x = x.clone().permute(&[1, 0]).0;
                Panels::of_weight::<4>(&x, 1, || Placement::of(x.layout()))
            };
            let blocks =
                Blocks { bits: self.bits, size, scales: by_blocks(&scales), zeros: zeros.as_ref().map(by_blocks) };
            let axes = [(count * bytes / 4, 1), (outputs, (count * bytes / 4) as isize)];
            (Panels::of_weight::<4>(&weight, 1, || Placement::new(start / 4, axes.into_iter())), blocks)
        });
        let packed = Packed::of_steps(steps.0.clone(), steps.1.clone(), x.width());
        if !rounds {
            return Some(product_term(packed, x, bias));
        }
        let (shape, order, bias) = (x.shape_with_width(outputs), (0..x.rank()).collect(), bias.map(Array::contiguous));
        let input = Rounded::new(&x.contiguous(), count, size);
        Some(Term::layer(shape, order, move |out, then| {
            packed.announce(out.len() / outputs);
            input.multiply(&packed.panels, &steps.1, bias.as_ref().map(Array::values), out, then)
        }))
    }

    fn on_burn<const D: usize>(self, x: Tensor<D>) -> Tensor<D> {
        let Self { bits, weight, scales, zeros, bias } = self;
        let ([outputs, blocks, bytes], depth) = (weight.dims(), x.dims()[D - 1]);
        let mut steps = weight.cast(FloatDType::F32);
        if bits == 4 {
            let high = (steps.clone() / 16).floor();
            steps = Tensor::stack::<4>(vec![steps - high.clone() * 16, high], 3).reshape([outputs, blocks, 2 * bytes]);
        }
        let steps = steps - zeros.unwrap_or_else(|| scales.full_like(1 << (bits - 1))).unsqueeze_dim(2);
        let rows = (steps * scales.unsqueeze_dim(2)).flatten::<2>(1, 2).slice_dim(1, ..depth);
        burn_linear(x, rows.transpose(), bias)
    }
}
