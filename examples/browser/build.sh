#!/bin/sh
# Builds the module beside index.html. It needs Rust's wasm32-unknown-unknown target.
set -eu
cd "$(dirname "$0")"
CARGO_PROFILE_RELEASE_STRIP=true cargo build --release --target wasm32-unknown-unknown
cp "${CARGO_TARGET_DIR:-../target}/wasm32-unknown-unknown/release/digits_browser.wasm" .
