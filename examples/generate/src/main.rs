//! Continues the token ids on the command line with distilgpt2, greedily and with a key-value cache.

use burn::{prelude::*, tensor::DType};

mod gpt2 {
    include!(concat!(env!("OUT_DIR"), "/model/model.rs"));
}

const NEW_TOKENS: usize = 20;

fn main() {
    let (device, model) = (Device::default(), gpt2::Model::default());
    let integers = (&device, DType::I64);
    let mut tokens: Vec<i64> = std::env::args().skip(1).map(|id| id.parse().expect("a token id")).collect();
    // A key and a value for each of six layers.
    let mut cache = [(); 12].map(|_| Tensor::<4>::empty([1, 12, 0, 64], &device));
    let mut seen = 0;
    for _ in 0..NEW_TOKENS {
        let ids = Tensor::<1, Int>::from_data(&tokens[seen..], integers).unsqueeze();
        let mask = Tensor::ones([1, tokens.len()], integers);
        let positions = Tensor::arange(seen as i64..tokens.len() as i64, integers).unsqueeze();
        let [k0, v0, k1, v1, k2, v2, k3, v3, k4, v4, k5, v5] = cache;
        let (logits, k0, v0, k1, v1, k2, v2, k3, v3, k4, v4, k5, v5) =
            model.forward(ids, k0, v0, k1, v1, k2, v2, k3, v3, k4, v4, k5, v5, mask, positions);
        (cache, seen) = ([k0, v0, k1, v1, k2, v2, k3, v3, k4, v4, k5, v5], tokens.len());
        tokens.push(logits.slice_dim(1, -1..).argmax(2).into_scalar());
        println!("{}", tokens[seen]);
    }
}
