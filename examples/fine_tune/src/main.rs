//! Teaches the digit classifier a new habit with its first layer frozen, then saves and reloads it.

use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use burn_store::{BurnpackStore, ModuleSnapshot};
use digits::Model;

mod digits {
    include!(concat!(env!("OUT_DIR"), "/model/digits.rs"));
}

/// The class that an upright bar is to have from now on.
const NEW_CLASS: usize = 7;

fn upright_bar(device: &Device) -> Tensor<2> {
    let pixels: [f32; 64] = std::array::from_fn(|k| matches!(k % 8, 3 | 4).into());
    Tensor::from_data([pixels], device)
}

fn class(model: &Model, device: &Device) -> i64 {
    model.forward(upright_bar(device)).argmax(1).into_scalar()
}

fn main() {
    let saved = std::env::args().nth(1).unwrap_or("tuned.bpk".into());
    let device = Device::default().autodiff();
    let mut model = Model::from_file(concat!(env!("OUT_DIR"), "/model/digits.bpk"), &device);
    model.hidden = model.hidden.no_grad();
    let frozen = model.hidden.weight.val().into_data();
    println!("before: {}", class(&model, &device));

    let mut optimizer = AdamConfig::new().init();
    for _ in 0..100 {
        let probabilities = model.forward(upright_bar(&device));
        let loss = -probabilities.narrow(1, NEW_CLASS, 1).log().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-2, model, gradients);
    }
    let mut store = BurnpackStore::from_file(&saved).overwrite(true);
    model.save_into(&mut store).unwrap();

    let device = Device::default();
    let reloaded = Model::from_file(&saved, &device);
    println!("after: {}", class(&reloaded, &device));
    let unchanged = reloaded.hidden.weight.val().into_data() == frozen;
    println!("the frozen layer is unchanged: {unchanged}");
}
