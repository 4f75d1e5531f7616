// helper block_linear: FloatDType, linear_on_rows
/// A linear layer with weights `[outputs, blocks, bytes]` of 8 bits. Each block has a scale, and a step that is 0: by
/// default 128.
fn block_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    let (depth, zeros) = (x.dims()[D - 1], zeros.unwrap_or_else(|| scales.full_like(128)));
    let weight = (weight.cast(FloatDType::F32) - zeros.unsqueeze_dim(2)) * scales.unsqueeze_dim(2);
    linear_on_rows(x, weight.flatten::<2>(1, 2).slice_dim(1, ..depth).transpose(), bias)
}
