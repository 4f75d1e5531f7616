//! Takes one step of training, then saves and reloads. It prints what the test compares.

use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;
use burn_store::{BurnpackStore, ModuleSnapshot};
use model::Model;

mod model {
    include!("model.rs");
}

fn loss(model: &Model, device: &Device) -> Tensor<1> {
    model.forward(Tensor::ones([2, 8], device)).square().mean()
}

fn main() {
    let (plain, training) = (Device::default(), Device::default().autodiff());
    let model = Model::from_file("model.bpk", &training);
    let before = loss(&model, &training);
    let gradients = GradientsParams::from_grads(before.backward(), &model);
    let reached = gradients.len();
    let model = SgdConfig::new().init().step(1e-4, model, gradients);
    model.save_into(&mut BurnpackStore::from_file("tuned.bpk")).unwrap();
    let reloaded = Model::from_file("tuned.bpk", &plain);
    let losses = [before, loss(&model, &training), loss(&reloaded, &plain)].map(Tensor::into_scalar::<f32>);
    println!("[{reached}, {losses:?}]");
}
