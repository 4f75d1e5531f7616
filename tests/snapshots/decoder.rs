// Generated from ONNX "model.onnx" by pyburnonnx

extern crate alloc;
use burn::prelude::*;
use alloc::vec;
use alloc::vec::Vec;
use burn::module::{Param, ParamId, Parameter};
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::{DType, TensorCreationOptions};
use burn::tensor::kind::Basic;
use burn::tensor::module::{attention, linear};
use burn::tensor::ops::AttentionModuleOptions;

#[derive(Module, Debug)]
pub struct Model {
    pub embedding: Param<Tensor<2>>,
    pub layers: Vec<Layer>,
}

impl Model {
    /// A model whose weights are not loaded yet.
    pub fn new(device: &Device) -> Self {
        let model = Self {
            embedding: learned([11, 32], device),
            layers: (0..2).map(|_| Layer::new(device)).collect(),
        };
        keeping_type(model, burn::tensor::DType::F32)
    }

    #[allow(clippy::needless_range_loop, clippy::type_complexity)]
    pub fn forward_lists(
        &self,
        ids: Tensor<2, Int>,
        past_key: Vec<Tensor<4>>,
        past_value: Vec<Tensor<4>>,
    ) -> (Tensor<3>, Vec<Tensor<4>>, Vec<Tensor<4>>) {
        let device = ids.device();
        let [batch, steps] = ids.dims();
        check_shapes(&past_key, [Some(batch), Some(2), None, Some(16)], "past.*.key");
        check_shapes(
            &past_value,
            [Some(batch), Some(2), None, Some(16)],
            "past.*.value",
        );
        let [_, _, past, _] = past_key[0].dims();
        let x = Tensor::<1, Int>::arange(0..(steps + past) as i64, (&device, DType::I64));
        let y = Tensor::<1, Int>::arange(0..steps as i64, (&device, DType::I64));
        let x = x.reshaped([1, steps + past]) - y.unsqueeze_dim::<2>(1);
        let y = Tensor::<2>::full([steps, steps + past], -10000.0, (&device, DType::F32));
        let y = y.mask_fill(x.greater_equal_elem((past + 1) as i64).bool_not(), 0.0);
        let mut x = embed(self.embedding.val(), ids);
        let mut present_key = Vec::new();
        let mut present_value = Vec::new();
        for ((layer, past_key), past_value) in self
            .layers
            .iter()
            .zip(past_key)
            .zip(past_value)
        {
            let (key, value);
            (x, key, value) = layer.forward(x, past_key, past_value, y.clone());
            present_key.push(key);
            present_value.push(value);
        }
        let logits = linear_on_rows(x, self.embedding.val().transpose(), None);
        (logits, present_key, present_value)
    }
}

#[derive(Module, Debug)]
pub struct Layer {
    pub norm: LayerNorm,
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
}

impl Layer {
    pub fn new(device: &Device) -> Self {
        Self {
            norm: LayerNormConfig::new(32).init(device),
            query: LinearConfig::new(32, 32).with_bias(false).init(device),
            key: LinearConfig::new(32, 32).with_bias(false).init(device),
            value: LinearConfig::new(32, 32).with_bias(false).init(device),
            output: LinearConfig::new(32, 32).with_bias(false).init(device),
        }
    }

    pub fn forward(
        &self,
        x: Tensor<3>,
        past_key: Tensor<4>,
        past_value: Tensor<4>,
        y: Tensor<2>,
    ) -> (Tensor<3>, Tensor<4>, Tensor<4>) {
        let [_, steps, _] = x.dims();
        let [_, _, past, _] = past_key.dims();
        let [_, size] = y.dims();
        let norm = self.norm.forward(x.clone());
        let key = split_heads(project(&self.key, norm.clone()), 2);
        let present_key = Tensor::cat(vec![past_key, key], 2);
        let value = split_heads(project(&self.value, norm.clone()), 2);
        let present_value = Tensor::cat(vec![past_value, value], 2);
        let query = split_heads(project(&self.query, norm), 2);
        let length = (steps + past).min(size);
        let mask = y.slice_dim(1, ..length).reshaped([1, 1, steps, length]);
        let context = attend(
            query,
            present_key.clone(),
            present_value.clone(),
            Some(mask),
            1.0,
        );
        (x + project(&self.output, merge_heads(context)), present_key, present_value)
    }
}

impl Model {
    /// Inputs, whose limits [`Model::try_forward`] checks:
    /// - `ids`: `int64 [batch, steps]`; needs `-11 <= index <= 10`
    /// - `past_0_key`: `float32 [batch, 2, past, 16]`
    /// - `past_0_value`: `float32 [batch, 2, past, 16]`
    /// - `past_1_key`: `float32 [batch, 2, past, 16]`
    /// - `past_1_value`: `float32 [batch, 2, past, 16]`
    ///
    /// Outputs:
    /// - `logits`: `float32 [batch, steps, 11]`
    /// - `present.0.key`: `float32 [batch, 2, steps + past, 16]`
    /// - `present.0.value`: `float32 [batch, 2, steps + past, 16]`
    /// - `present.1.key`: `float32 [batch, 2, steps + past, 16]`
    /// - `present.1.value`: `float32 [batch, 2, steps + past, 16]`
    #[allow(clippy::type_complexity)]
    pub fn forward(
        &self,
        ids: Tensor<2, Int>,
        past_0_key: Tensor<4>,
        past_0_value: Tensor<4>,
        past_1_key: Tensor<4>,
        past_1_value: Tensor<4>,
    ) -> (Tensor<3>, Tensor<4>, Tensor<4>, Tensor<4>, Tensor<4>) {
        let past_key = vec![past_0_key, past_1_key];
        let past_value = vec![past_0_value, past_1_value];
        let (logits, present_key, present_value) = self
            .forward_lists(ids, past_key, past_value);
        let [present_0_key, present_1_key] = into_array(present_key);
        let [present_0_value, present_1_value] = into_array(present_value);
        (logits, present_0_key, present_0_value, present_1_key, present_1_value)
    }
}

