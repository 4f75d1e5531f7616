"""Random whole graphs: `grow` makes them, `check` compares them with onnxruntime, and `shrink` reduces a failure."""
