fn main() {
    // The folder that optimum-cli wrote; docs/deploying.md has the command.
    let export = std::env::var("WHISPER").unwrap_or("export".into());
    pyburnonnx_build::ModelGen::new().input(&export).out_dir("whisper").kernels(true).run_from_script();
    println!("cargo:rustc-env=EXPORT={}", std::path::absolute(export).unwrap().display());
    println!("cargo:rerun-if-env-changed=WHISPER");
}
