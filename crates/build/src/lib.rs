//! Converts ONNX models to Burn modules from `build.rs`, by starting pyburnonnx.
//!
//! ```no_run
//! pyburnonnx_build::ModelGen::new()
//!     .input("src/model/net.onnx")
//!     .out_dir("model/")
//!     .run_from_script();
//! ```
//!
//! It starts the Python that `PYBURNONNX_PYTHON` names, or else `pyburnonnx` on the `PATH`. Without either, a build
//! script installs this revision of it under the target folder, unless cargo is offline.

mod burn;
mod converter;
mod fetching;
mod installation;
mod offline;

pub use fetching::{fetch, fetch_optional};

use converter::{PYTHON, converter, finish};
use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

/// Which constructors the generated `Model` has for loading its weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoadStrategy {
    /// `from_file`, `from_bytes` and `Default`.
    #[default]
    File,
    /// `from_embedded`, `from_bytes` and `Default`; the weights are compiled into the program.
    Embedded,
    /// `from_bytes`.
    Bytes,
    /// Only `new`.
    None,
}

/// Writes `<stem>.rs` and `<stem>.bpk` for each input. A failure is a panic, which fails the build.
#[derive(Clone, Debug, Default)]
pub struct ModelGen {
    inputs: Vec<PathBuf>,
    /// By the position of the input.
    stems: HashMap<usize, String>,
    out_dir: Option<PathBuf>,
    force: bool,
    /// Of two flags that disagree, the later one counts.
    flags: Vec<String>,
}

impl ModelGen {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a model: a file, the folder of an export, or an `hf://OWNER/REPO/PATH` address of either.
    pub fn input(&mut self, path: &str) -> &mut Self {
        self.inputs.push(path.into());
        self
    }

    /// Gives the files of the latest input this stem, in place of its own.
    pub fn name(&mut self, stem: &str) -> &mut Self {
        self.stems.insert(self.inputs.len().saturating_sub(1), stem.into());
        self
    }

    /// Overwrites Rust that was edited or written by hand, and weights that were fine-tuned.
    pub fn force(&mut self, enabled: bool) -> &mut Self {
        self.force = enabled;
        self
    }

    pub fn out_dir(&mut self, folder: &str) -> &mut Self {
        self.out_dir = Some(folder.into());
        self
    }

    /// Also writes the graph as text.
    pub fn development(&mut self, enabled: bool) -> &mut Self {
        self.switch("development", enabled)
    }

    pub fn load_strategy(&mut self, strategy: LoadStrategy) -> &mut Self {
        self.option("load-strategy", &format!("{strategy:?}").to_lowercase())
    }

    /// Fuses operators, and recovers the model's blocks and names. On by default.
    pub fn simplify(&mut self, enabled: bool) -> &mut Self {
        self.switch("simplify", enabled)
    }

    /// Cuts a long function into private methods. On by default.
    pub fn partition(&mut self, enabled: bool) -> &mut Self {
        self.switch("partition", enabled)
    }

    /// `"0.22"` or `"0.21"`. By default it is the one in `Cargo.lock`.
    pub fn burn_version(&mut self, version: &str) -> &mut Self {
        self.option("burn", version)
    }

    /// Calls `pyburnonnx-kernels`, which the crate must then depend on.
    pub fn kernels(&mut self, enabled: bool) -> &mut Self {
        self.switch("kernels", enabled)
    }

    /// Stores f32 weights as `"f16"` or `"bf16"`.
    pub fn weights(&mut self, dtype: &str) -> &mut Self {
        self.option("weights", dtype)
    }

    /// Fails the build unless pyburnonnx writes this layout of the weights file.
    pub fn weights_layout(&mut self, number: u32) -> &mut Self {
        self.option("weights-layout", &number.to_string())
    }

    /// Fixes a named size of the inputs.
    pub fn dim(&mut self, name: &str, size: usize) -> &mut Self {
        self.option("dim", &format!("{name}={size}"))
    }

    /// Gives an input a shape, such as `"1,3,h,w"`.
    pub fn shape(&mut self, input: &str, shape: &str) -> &mut Self {
        self.option("shape", &format!("{input}={shape}"))
    }

    /// Keeps an output in the `State`, to be an input of the next step.
    pub fn state(&mut self, input: &str, output: &str) -> &mut Self {
        self.option("state", &format!("{input}={output}"))
    }

    /// Calls a Rust function for `[DOMAIN:]OP[@NODE]`.
    ///
    /// `function` is a path, and may go on with the outputs' types: `"crate::ops::f,float32:2"`.
    pub fn custom_op(&mut self, op: &str, function: &str) -> &mut Self {
        self.option("custom-op", &format!("{op}={function}"))
    }

    /// Copies a Rust file into the generated one, as a module named after it.
    pub fn include(&mut self, rust_file: &str) -> &mut Self {
        self.option("include", rust_file)
    }

    /// Converts into `$OUT_DIR/<out_dir>`.
    pub fn run_from_script(&self) {
        let base = env::var_os("OUT_DIR").expect("OUT_DIR is not set; use run_from_cli()");
        self.run(Path::new(&base));
    }

    /// Converts into `out_dir`.
    pub fn run_from_cli(&self) {
        self.run(Path::new(""));
    }

    fn switch(&mut self, name: &str, enabled: bool) -> &mut Self {
        let negation = if enabled { "" } else { "no-" };
        self.flags.push(format!("--{negation}{name}"));
        self
    }

    fn option(&mut self, name: &str, value: &str) -> &mut Self {
        self.flags.push(format!("--{name}={value}"));
        self
    }

    fn run(&self, base: &Path) {
        let folder = base.join(self.out_dir.as_ref().expect("call out_dir() first"));
        refuse_like_names(&self.inputs, &self.stems);
        let in_build_script = env::var_os("OUT_DIR").is_some();
        let is_chosen = self.flags.iter().any(|flag| flag.starts_with("--burn="));
        let lock = if is_chosen { None } else { burn::lock_file() };
        if let (Some(lock), true) = (&lock, in_build_script) {
            println!("cargo:rerun-if-changed={}", lock.display());
        }
        let is_0_21 = lock.is_some_and(|lock| burn::is_0_21(&lock));
        let mut writers = HashMap::new();
        for (position, input) in self.inputs.iter().enumerate() {
            let mut command = converter();
            command
                .args(["convert", "--quiet", "--cargo", env!("CARGO_PKG_VERSION")])
                .args(is_0_21.then_some("--burn=0.21"))
                .args(&self.flags)
                .args(self.stems.get(&position).map(|stem| format!("--name={stem}")))
                .args(self.force.then_some("--force"))
                .arg("--")
                .args([input, &folder]);
            let instructions = finish(command);
            // Only now is it known which graphs a folder has.
            for file in instructions.lines().filter_map(|line| line.strip_prefix("wrote ")) {
                if let Some(earlier) = writers.insert(file.to_lowercase(), input) {
                    panic!("pyburnonnx: {earlier:?} and {input:?} both write {file}; give each its own out_dir");
                }
            }
            if in_build_script {
                println!("{instructions}cargo:rerun-if-env-changed={PYTHON}");
            }
        }
    }
}

/// Case does not count, since the usual file systems of macOS and Windows ignore it.
fn refuse_like_names(inputs: &[PathBuf], stems: &HashMap<usize, String>) {
    let mut by_stem = HashMap::new();
    for (position, input) in inputs.iter().enumerate().filter(|(_, input)| !is_folder(input)) {
        let own = input.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stems.get(&position).map_or(&*own, String::as_str).to_lowercase();
        if let Some(earlier) = by_stem.insert(stem, input) {
            panic!(
                "pyburnonnx: {earlier:?} and {input:?} are named alike, so one would overwrite the other; call name()"
            );
        }
    }
}

fn is_folder(input: &Path) -> bool {
    input.is_dir() || (input.starts_with("hf:") && input.extension().is_none_or(|extension| extension != "onnx"))
}
