use burn_onnx::{LoadStrategy, ModelGen};

fn main() {
    for (folder, strategy) in [
        ("file", LoadStrategy::File),
        ("embedded", LoadStrategy::Embedded),
        ("bytes", LoadStrategy::Bytes),
        ("none", LoadStrategy::None),
    ] {
        ModelGen::new().input("../digits/digits.onnx").out_dir(folder).load_strategy(strategy).run_from_script();
    }
}
