fn main() {
    pyburnonnx_build::ModelGen::new().input("../digits/digits.onnx").out_dir("model").run_from_script();
}
