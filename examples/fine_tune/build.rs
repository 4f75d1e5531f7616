fn main() {
    // Under autodiff the kernels leave the work to Burn, so the same code trains.
    pyburnonnx_build::ModelGen::new().input("../digits/digits.onnx").out_dir("model").kernels(true).run_from_script();
}
