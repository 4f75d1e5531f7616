"""The operators of classical machine learning. Importing the package registers them all."""

from pyburnonnx.ops.ml import features, maps, models, text, trees

__all__ = ["features", "maps", "models", "text", "trees"]
