"""ImageDecoder."""

from pyburnonnx.algebra.homes import call
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


@operator("ImageDecoder")
def image_decoder(file: Value, *, pixel_format: str = "RGB") -> Value:
    check.rank("input", file, 1)
    return call("decode_image", file, pixel_format, shape=(None, None, one_of("pixel_format", pixel_format, CHANNELS)))
