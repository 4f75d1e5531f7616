"""onnxruntime, whose results are the right ones once its known faults are patched."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import ModelProto, load_model

from pyburnonnx.errors import ReferenceRunError, printable
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.tensors import mapped
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.parity.equivalents import depends_on_threads, equivalent_of
from pyburnonnx.parity.values import Values

SILENT = 4
ON_CPU, ON_CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Reference:
    def __init__(
        self, source: ModelSource, optimised: bool = False, data_folder: Path | None = None, on_gpu: bool = False
    ) -> None:
        """Its own graph rewrites are off unless it is timed, since some of them change the numbers."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = SILENT
        options.intra_op_num_threads = thread_count()
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            source, data_folder = _patched(source, data_folder, options)
        if data_folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
            self._data = _linked_data(source, data_folder)  # it must outlive the session
            if files := list(self._data.values()):
                options.add_external_initializers_from_files_in_memory(list(self._data), files, list(map(len, files)))
        model = source.SerializeToString() if isinstance(source, ModelProto) else os.fspath(source)
        has_cuda = on_gpu and ON_CUDA in onnxruntime.get_available_providers()
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=[ON_CUDA] * has_cuda + [ON_CPU])
        except Exception as error:  # its exceptions have no narrower base
            raise ReferenceRunError(f"onnxruntime cannot load the model: {_cause(error)}") from error
        self.provider: str = self._session.get_providers()[0]  # it falls back on the CPU if CUDA fails to start
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, object]) -> Values:
        """The outputs by name."""
        try:
            return dict(zip(self._names, self._session.run(None, dict(inputs))))
        except Exception as error:
            raise ReferenceRunError(f"onnxruntime cannot run the model: {_cause(error)}") from error


def _patched(
    source: ModelSource, data_folder: Path | None, options: onnxruntime.SessionOptions
) -> tuple[ModelSource, Path | None]:
    """A model that onnxruntime computes rightly with `options`, and the folder of its external data."""
    try:
        model = source if isinstance(source, ModelProto) else load_model(source, "protobuf", load_external_data=False)
        equivalent = equivalent_of(model)
    except (DecodeError, LookupError, OSError, TypeError, ValueError):
        return source, data_folder  # onnxruntime says what makes it invalid
    if depends_on_threads(model):
        options.intra_op_num_threads = 1
    if equivalent is None:
        return source, data_folder
    return equivalent, data_folder if isinstance(source, ModelProto) else Path(source).parent


def _linked_data(model: ModelSource, folder: Path) -> dict[str, Array]:
    """For a model in memory, onnxruntime follows no link out of the folder, and a Hugging Face cache has only those."""
    tensors = model.graph.initializer if isinstance(model, ModelProto) else ()
    names = sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})
    has_links = any((folder / name).is_symlink() for name in names)
    return {name: np.frombuffer(mapped(folder / name), np.uint8) for name in names if has_links}


def thread_count() -> int:
    """The threads that Burn's CPU backend uses; 0 is one for each core."""
    given = os.environ.get("RAYON_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 0


def _cause(error: Exception) -> str:
    return printable(" ".join(str(error).split()))[-400:]
