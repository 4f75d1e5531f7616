"""What users of a conversion depend on. It uses only the public API, so that a release can run it too.

As a program, it reads pickled pairs of a model and its settings, and writes the interface of each.
"""

import pickle
import re
import struct
import sys
import tempfile

import cbor2

from pyburnonnx import ModelGen, PyBurnOnnxError


def interface_of(model, settings):
    """The signature of `forward`, the public fields, and the weights' keys, types and shapes, on one line."""
    with tempfile.TemporaryDirectory() as folder:
        generator = ModelGen().input(model).out_dir(folder)
        try:
            for name, value in settings.items():
                getattr(generator, name)(value)
            weights, code = generator.run_from_cli()
        except (PyBurnOnnxError, AttributeError, LookupError, RecursionError):  # a release may crash, or lack a setting
            return None
        rust, data = code.read_text(), weights.read_bytes()
    signature = "".join(re.search(r"pub fn forward(.*?)\{", rust, re.DOTALL)[1].split()).replace(",)", ")")
    fields = [found.replace(": ", ":") for found in re.findall(r"^(?:pub struct|    pub) (\w+(?:: .*)?)", rust, re.M)]
    (length,) = struct.unpack_from("<I", data, 6)
    tensors = cbor2.loads(data[10 : 10 + length])["tensors"]
    keys = [f"{key}={tensor['dtype']}{tensor['shape']}".replace(" ", "") for key, tensor in tensors.items()]
    return " ".join([signature, *(field for field in fields if field not in ("fn", "const", "struct")), *keys])


if __name__ == "__main__":
    pickle.dump([interface_of(*pair) for pair in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
