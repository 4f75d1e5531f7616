"""Trains the small network in digits.onnx, and saves a few digits that it has not seen.

The data is E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits" (UCI, CC BY 4.0), as
scikit-learn ships it: 8 by 8 pixels, here scaled to 0..1.
"""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
digits (float[batch, 64] pixels) => (float[batch, 10] probabilities) {
    sums = Gemm<alpha=1.0, beta=1.0, transB=1>(pixels, "hidden.weight", "hidden.bias")
    features = Relu(sums)
    scores = Gemm<alpha=1.0, beta=1.0, transB=1>(features, "output.weight", "output.bias")
    probabilities = Softmax(scores)
}
"""


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(images, labels, random_state=0)
    # Drawn digits are not well centred, so it also learns from shifted copies.
    shifted = np.concatenate([np.roll(seen, shift, axis=1) for shift in (0, -1, 1)])
    network = MLPClassifier([48], alpha=0.05, max_iter=600, random_state=0).fit(shifted, np.tile(seen_labels, 3))
    print(f"accuracy on unseen digits: {network.score(unseen, unseen_labels):.1%}")

    model = onnx.parser.parse_model(GRAPH)
    for name, weight, bias in zip(("hidden", "output"), network.coefs_, network.intercepts_):
        for suffix, array in (("weight", weight.T), ("bias", bias)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), f"{name}.{suffix}"))
    folder = Path(__file__).parent
    onnx.save(model, folder / "digits.onnx")
    np.savez(folder / "seven.npz", pixels=unseen[unseen_labels == 7][:1])


if __name__ == "__main__":
    main()
