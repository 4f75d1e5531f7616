#!/bin/sh
# Installs pyburnonnx into .venv, makes a crate of the digit classifier, and runs it on a 7.
set -eu
cd "$(dirname "$0")/.."
python3 -m venv .venv
.venv/bin/pip install --quiet .
.venv/bin/pyburnonnx crate examples/digits/digits.onnx digits --inputs examples/digits/seven.npz
# So small a model needs no optimisation, without which Burn compiles four times as fast.
CARGO_PROFILE_RELEASE_OPT_LEVEL=0 cargo run --release --manifest-path digits/Cargo.toml --example run_digits
