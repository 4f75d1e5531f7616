const MINILM: &str = "hf://Xenova/all-MiniLM-L6-v2";

fn main() {
    pyburnonnx_build::ModelGen::new().input(MINILM).out_dir("minilm").kernels(true).run_from_script();
    let tokenizer = pyburnonnx_build::fetch(&format!("{MINILM}/tokenizer.json"));
    println!("cargo:rustc-env=TOKENIZER={}", tokenizer.display());
}
