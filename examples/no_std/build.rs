use pyburnonnx_build::{LoadStrategy, ModelGen};

fn main() {
    ModelGen::new()
        .input("../digits/digits.onnx")
        .out_dir("model")
        .load_strategy(LoadStrategy::Embedded)
        .run_from_script();
}
