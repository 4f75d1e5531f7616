fn main() {
    // `run.py` exports the model.
    pyburnonnx_build::ModelGen::new().input("distilgpt2/model.onnx").out_dir("model").kernels(true).run_from_script();
}
