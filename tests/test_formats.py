"""Image files, GGUF's blocks and mixtures of experts. onnxruntime has only the last, so ONNX computes the others."""

import io

import numpy as np
from onnx.reference import ReferenceEvaluator
from PIL import Image

from pyburnonnx.ops.packed import FORMATS
from tests.support.batch import agreement_test, compile_cases, variants_of
from tests.support.microsoft import node, refusal_test
from tests.support.models import normal, row

_random = np.random.default_rng(1)
PICTURE = Image.fromarray(_random.integers(0, 256, (5, 7, 4), np.uint8)).resize((37, 22), Image.Resampling.BICUBIC)
FILES = [
    *(("JPEG", "RGB", {"subsampling": k, "progressive": k == 1}) for k in range(3)),
    ("JPEG", "L", {}),
    ("JPEG", "CMYK", {}),
    *((name, mode, {}) for name in ("PNG", "TIFF", "JPEG2000") for mode in ("RGBA", "L")),
    ("PNG", "P", {}),
    ("PNG", "1", {}),
    ("BMP", "P", {}),
    ("PPM", "1", {}),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ("JPEG2000", "RGB", {"no_jp2": True}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("GIF", "P", {}),  # not one of ONNX's formats
]


def encoded(name, mode, options):
    (PICTURE if mode == "RGBA" else PICTURE.convert("RGB").convert(mode)).save(file := io.BytesIO(), name, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_images_are_decoded_as_onnx_decodes_them():
    files = [encoded(*file) for file in FILES]
    formats = ("RGB", "BGR", "Grayscale")
    cases = [row("ImageDecoder", files[0], pixel_format=name).case(name, varying=[0]) for name in formats]
    for case, model in zip(cases, compile_cases(cases)):
        reference = ReferenceEvaluator(case.model)
        for description, file in zip(FILES, files):
            (expected,) = reference.run(None, {"in0": file})
            np.testing.assert_array_equal(model.run({"in0": file})["out0"], expected, str(description), strict=True)
        for broken in (files[0][:0], files[0][:40], encoded("PNG", "L", {})[:60], encoded("JPEG2000", "L", {})[:60]):
            assert model.run({"in0": broken})["out0"].shape == (0, 0, 1 if case.name == "Grayscale" else 3)
        model.close()


def packed_case(name, layout):
    """Random bytes, but for blocks whose scales are not finite."""
    entry = row("DequantizePacked", np.zeros(8 * layout.bytes, np.uint8), opset=29, format=f"gguf:{name}")
    entry.attributes["shape"] = [4, 2 * layout.elements]
    case = entry.case(name)
    while case.expected is None or not np.isfinite(case.expected["out0"]).all():
        case.inputs = {"in0": _random.integers(0, 256, 8 * layout.bytes, np.uint8)}
        with np.errstate(all="ignore"):
            case.expected = {"out0": ReferenceEvaluator(case.model).run(None, case.inputs)[0]}
    return case


def experts(tokens, gated=False, biased=True, **attributes):
    up, down = normal(4, 12 if gated else 6, 8), normal(4, 8, 6)
    biases = (normal(*up.shape[:2]), normal(4, 8)) if biased else (None, None)
    gate = {"activation_type": "swiglu", "swiglu_fusion": 1} if gated else {}
    return node(
        "MoE", normal(*tokens, 8), normal(np.prod(tokens), 4), up, biases[0], down, biases[1], **gate | attributes
    )


MIXTURES = [
    experts([1], biased=False),
    experts([2, 3], k=2, activation_type="gelu", normalize_routing_weights=1),
    experts([5], k=4, activation_type="silu"),
    experts([5], k=3, activation_type="identity"),
    experts([2, 3], gated=True, k=2),
    experts([2], gated=True, k=2, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=2.0),
]
test_agreement = agreement_test([*(packed_case(*entry) for entry in FORMATS.items()), *variants_of(MIXTURES)])
test_is_refused = refusal_test(
    [
        (row("ImageDecoder", np.zeros(3, np.uint8), pixel_format="RGBA"), "pixel_format is 'RGBA'"),
        (row("DequantizePacked", np.zeros(50, np.uint8), opset=29, format="gguf:iq1_s", shape=[256]), "none of"),
        (experts([2], gated=True, swiglu_fusion=2), "not interleaved"),
        (experts([2], use_sparse_mixer=1), "use_sparse_mixer"),
    ]
)
