"""Exports distilgpt2, continues a prompt in Rust, and checks the tokens against onnxruntime's.

It needs `pip install optimum-onnx`, and pyburnonnx on the PATH or in PYBURNONNX_PYTHON.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from optimum.exporters.onnx import main_export
from transformers import AutoTokenizer

FOLDER = Path(__file__).with_name("distilgpt2")
PROMPT = "The best way to learn a language is"


def reference(prompt: list[int], count: int) -> list[int]:
    """onnxruntime's tokens, each from the whole text so far."""
    session, tokens = onnxruntime.InferenceSession(FOLDER / "model.onnx"), [*prompt]
    no_cache = {x.name: np.zeros((1, 12, 0, 64), np.float32) for x in session.get_inputs() if "past" in x.name}
    for _ in range(count):
        ids = np.array([tokens])
        text = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        tokens.append(int(session.run(["logits"], text | no_cache)[0][0, -1].argmax()))
    return tokens[len(prompt) :]


if __name__ == "__main__":
    if not (FOLDER / "model.onnx").exists():
        main_export("distilbert/distilgpt2", FOLDER, task="text-generation-with-past")
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)
    prompt = tokenizer.encode(PROMPT)
    printed = subprocess.check_output(["cargo", "run", "--release", "--", *map(str, prompt)], cwd=FOLDER.parent)
    tokens = list(map(int, printed.split()))
    print(tokenizer.decode(prompt + tokens).strip())
    if tokens != reference(prompt, len(tokens)):
        sys.exit("onnxruntime gives other tokens")
    print(f"all {len(tokens)} tokens equal onnxruntime's")
