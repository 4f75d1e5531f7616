"""The fused operators of `com.microsoft`, one node at a time."""

import numpy as np

from tests.support.batch import agreement_test, variants_of
from tests.support.microsoft import like_equivalents, node, refusal_test
from tests.support.models import normal, row

X, IDS = normal(2, 3, 32), np.int32([[1, 1, 0], [1, 1, 1]])
GEMM, CONV = (normal(3, 4), normal(4, 5), normal(5)), (normal(1, 2, 5, 5), normal(3, 2, 2, 2), normal(3))
TABLES, NORM = (normal(5, 8), normal(5, 8), normal(5, 8)), (normal(8), normal(8))
ONE, TWO = {"activation_alpha": 0.5}, {"activation_alpha": 0.5, "activation_beta": 0.3}
ROWS = [
    node("Gelu", X),
    node("BiasGelu", X, normal(32)),
    node("FastGelu", X),
    node("FastGelu", X, normal(32)),
    node("QuickGelu", X),
    node("QuickGelu", X, alpha=1.0),
    node("FusedMatMul", normal(3, 2, 5), normal(2, 4, 5), transBatchA=1, transB=1, alpha=0.5),
    node("FusedMatMul", normal(5, 2, 3, 4), normal(5, 2, 3, 6), transBatchA=1, transBatchB=1, transA=1),
    node("FusedMatMul", normal(3), normal(3, 2), transA=1),
    node("TransposeMatMul", normal(2, 3, 4), normal(4), transB=1, alpha=2.0),
    *(node("FusedGemm", *GEMM, activation=name) for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
    *(node("FusedGemm", *GEMM, activation=name, **ONE) for name in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")),
    *(node("FusedGemm", *GEMM, activation=name, **TWO) for name in ("HardSigmoid", "ParametricSoftplus", "ScaledTanh")),
    node("FusedGemm", *GEMM, activation="Selu", activation_gamma=2.0, **ONE),
    node("FusedGemm", normal(4, 3), normal(5, 4), normal(3, 1), activation="Relu", transA=1, transB=1, beta=2.0),
    *(node("FusedConv", *CONV, activation=name) for name in ("HardSwish", "Relu", "Sigmoid", "Tanh")),
    *(node("FusedConv", *CONV, activation=name, activation_params=[0.1, 0.4]) for name in ("Clip", "HardSigmoid")),
    node("FusedConv", *CONV, normal(1, 3, 4, 4), activation="LeakyRelu", activation_params=[0.2]),
    node("FusedConv", normal(1, 4, 7), normal(2, 2, 2), group=2, dilations=[2], strides=[2], pads=[1, 0]),
    node("FusedConv", *CONV[:2], None, normal(1, 3, 5, 5), auto_pad="SAME_LOWER", kernel_shape=[2, 2]),
    node("SkipLayerNormalization", X, normal(3, 32), normal(32), normal(32), normal(32), outputs=4),
    node("SkipLayerNormalization", X, normal(1, 3, 32), normal(32), epsilon=0.5),
    node("SkipLayerNormalization", X[0], X[1], normal(32), None, normal(32)),
    node("SkipSimplifiedLayerNormalization", X, normal(2, 3, 32), normal(32), epsilon=0.5),
    node("SkipSimplifiedLayerNormalization", X, normal(3, 32), normal(32), normal(32), outputs=4),
    row("SimplifiedLayerNormalization", X, normal(32)),
    node("EmbedLayerNormalization", IDS * 3, IDS, *TABLES, *NORM, IDS, outputs=3),
    node("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, *NORM, None, IDS[:1] * 4, epsilon=0.5, outputs=2),
    node("EmbedLayerNormalization", IDS, IDS, *TABLES, *NORM, None, IDS * 2, mask_index_type=0),
]
SCORES, BIAS = normal(2, 2, 3), normal(2, 3)
# onnxruntime has BiasSoftmax only for GPUs, and does not transpose a matrix that meets a vector.
EQUIVALENTS = [
    (node("BiasSoftmax", SCORES, BIAS, axis=2, is_inner_broadcast=0), row("Softmax", SCORES + BIAS)),
    (node("BiasSoftmax", SCORES, BIAS, axis=2, is_inner_broadcast=1), row("Softmax", SCORES + BIAS[:, None])),
    (node("FusedMatMul", BIAS.T, BIAS[0], transA=1), row("MatMul", BIAS, BIAS[0])),
]
test_equals_onnxruntime = agreement_test([*variants_of(ROWS), *like_equivalents(EQUIVALENTS)])


test_is_refused = refusal_test(
    [
        (node("BiasGelu", X, normal(3)), "axis 0 of its bias has size 3 and not 32"),
        (node("FusedMatMul", *GEMM[:2], transBatchA=1), "transposes the batch"),
        (node("FusedGemm", *GEMM, activation="Exp"), "activation is 'Exp'"),
        (node("FusedGemm", *GEMM, activation="Elu"), "needs activation_alpha"),
        (node("FusedConv", *CONV, activation="Clip", activation_params=[0.0]), "needs 2 activation_params"),
        (node("FusedConv", *CONV, layout=1), "attribute 'layout' is not known"),
        (node("SkipLayerNormalization", X, X, normal(3)), "its gamma has size 3"),
        (node("EmbedLayerNormalization", IDS[0], IDS[0], *TABLES, *NORM), "its input_ids has rank 1 and not 2"),
        (node("EmbedLayerNormalization", IDS, None, *TABLES, *NORM), "only some of segment_ids"),
        (node("nchwc.ReorderInput", CONV[0], channels_last=0), "ORT_ENABLE_EXTENDED"),
    ]
)
