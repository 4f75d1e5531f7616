"""How Rust spells each operation: on Burn 0.22 and 0.21, with flex's faster calls, and with the kernels."""
