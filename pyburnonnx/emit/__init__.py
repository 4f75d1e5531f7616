"""From a program to Rust source and BurnPack weights."""
