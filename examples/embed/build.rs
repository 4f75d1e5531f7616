const MINILM: &str = "hf://Xenova/all-MiniLM-L6-v2";

fn main() {
    pyburnonnx_build::ModelGen::new().input(MINILM).out_dir("minilm").kernels(true).run_from_script();
    let tokenizer = pyburnonnx_build::fetch(&format!("{MINILM}/tokenizer.json"));
    println!("cargo:rustc-env=TOKENIZER={}", tokenizer.display());
    // One of these has the most tokens that a text may have.
    let config = pyburnonnx_build::fetch_optional(&format!("{MINILM}/sentence_bert_config.json"))
        .unwrap_or_else(|| pyburnonnx_build::fetch(&format!("{MINILM}/tokenizer_config.json")));
    println!("cargo:rustc-env=CONFIG={}", config.display());
}
