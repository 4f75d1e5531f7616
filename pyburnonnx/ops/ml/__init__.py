"""The operators of classical machine learning. Importing the package registers them all."""

from pyburnonnx.ops.ml import features, models, trees

__all__ = ["features", "models", "trees"]
