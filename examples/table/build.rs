fn main() {
    pyburnonnx_build::ModelGen::new().input("tickets.onnx").out_dir("model").run_from_script();
}
