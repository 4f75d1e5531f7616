//! Code that was written for burn-onnx, with each of its load strategies.

use burn::{prelude::*, tensor::Bytes};
use burn_store::{BurnpackStore, ModuleSnapshot};

macro_rules! generated {
    ($($name:ident),*) => {$(
        mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), "/digits.rs"));
        }
    )*};
}

generated!(file, embedded, bytes, none);

fn main() {
    let device = Device::default();
    let path = concat!(env!("OUT_DIR"), "/none/digits.bpk");
    let contents = Bytes::from_bytes_vec(std::fs::read(path).unwrap());
    let mut by_hand = none::Model::new(&device);
    by_hand.load_from(&mut BurnpackStore::from_file(path)).unwrap();

    // An upright bar.
    let pixels: [f32; 64] = std::array::from_fn(|k| matches!(k % 8, 3 | 4).into());
    let image = || Tensor::from_data([pixels], &device);
    for (strategy, probabilities) in [
        ("file", file::Model::default().forward(image())),
        ("embedded", embedded::Model::default().forward(image())),
        ("bytes", bytes::Model::from_bytes(contents, &device).forward(image())),
        ("none", by_hand.forward(image())),
    ] {
        println!("{strategy}: {}", probabilities.argmax(1).into_scalar::<i64>());
    }
    let missing = file::Model::try_from_file("missing.bpk", &device);
    println!("a missing file is an error: {}", missing.is_err());
}
