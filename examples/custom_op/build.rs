fn main() {
    // The model is `y = Relu(example.Snake<alpha = 2>(x))`.
    pyburnonnx_build::ModelGen::new()
        .input("snake.onnx")
        .out_dir("model")
        .custom_op("example:Snake", "crate::snake")
        .custom_op("Relu", "crate::capped_relu")
        .run_from_script();
}
