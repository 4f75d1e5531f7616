"""Compiles generated code, runs it, and compares it with onnxruntime."""
