"""The examples that run SmolLM2 and Whisper. The exporter and its exports stay in the cache for the next run."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import pyburnonnx
from pyburnonnx.parity import cache
from tests.support.models import ROOT
from tests.support.programs import cargo
from tests.test_pairs import header_of

pytestmark = pytest.mark.published

FOLDER = cache.folder() / "published"
PYTHON = FOLDER / "exporter/bin/python"
MODELS = {
    "SMOLLM": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "WHISPER": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
WHISPER_PARAMETERS = 37_760_640
HOT_CRATES = ("pyburnonnx-kernels", "rten-simd", "rten-vecmath")
QUESTION, STEPS = "Explain in detail how a bicycle works.", 64
PROMPT = """import sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(tokenizer.apply_chat_template([{"role": "user", "content": sys.argv[2]}], add_generation_prompt=True))
"""
TRANSCRIPT = """import sys, wave, numpy, transformers
samples = numpy.frombuffer(wave.open(sys.argv[2]).readframes(-1), numpy.int16) / 32768
processor = transformers.WhisperProcessor.from_pretrained(sys.argv[1])
model = transformers.WhisperForConditionalGeneration.from_pretrained(sys.argv[1])
tokens = model.generate(**processor(samples, sampling_rate=16000, return_tensors="pt"), task="transcribe")
print(processor.decode(tokens[0], skip_special_tokens=True).strip())
"""


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


def once(name, *commands):
    """An interrupted run starts again."""
    if not (done := FOLDER / f"{name}.done").exists():
        for command in commands:
            output_of(*command)
        done.touch()


def install_exporter():
    install = [PYTHON, "-m", "pip", "install", "--no-compile", "optimum-onnx==0.1.0", "onnxruntime"]
    once("exporter", [sys.executable, "-m", "venv", PYTHON.parents[1]], install)


@pytest.fixture(scope="module")
def exports():
    install_exporter()
    for name, (model, task) in MODELS.items():
        once(name, [PYTHON.with_name("optimum-cli"), "export", "onnx", "-m", model, "--task", task, FOLDER / name])
    return {name: str(FOLDER / name) for name in MODELS}


@pytest.fixture(scope="module")
def programs(exports):
    """With the build of Burn that the other examples have; only the kernels are optimised."""
    overrides = [f"--config=profile.release.package.{name}.opt-level=3" for name in HOT_CRATES]
    cargo(ROOT / "examples", "build", "--workspace", *overrides, **exports)
    return cache.folder() / "target/release"


def greedy_tokens(model, prompt):
    """onnxruntime's."""
    session, tokens, seen = onnxruntime.InferenceSession(model), [*prompt], 0
    past = {x.name: np.zeros((1, 3, 0, 64), np.float32) for x in session.get_inputs() if "past" in x.name}
    for _ in range(STEPS):
        ids = np.array([tokens])
        text = {"input_ids": ids[:, seen:], "position_ids": np.arange(seen, ids.size)[None]}
        logits, *present = session.run(None, text | {"attention_mask": np.ones_like(ids)} | past)
        past, seen = dict(zip(past, present)), ids.size
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def test_chat_gives_onnxruntimes_tokens(programs, exports):
    options = {"input": QUESTION, "env": os.environ | {"SHOW_TOKENS": "1"}, "capture_output": True, "text": True}
    done = subprocess.run([programs / "chat", str(STEPS)], check=True, **options)
    prompt = json.loads(output_of(PYTHON, "-c", PROMPT, exports["SMOLLM"], QUESTION))
    assert json.loads(done.stderr) == greedy_tokens(Path(exports["SMOLLM"], "model.onnx"), prompt)
    assert "bicycle" in done.stdout


def speak(text, file):
    """Into a file of 16 kHz."""
    output_of("espeak-ng", "-s", 140, "-w", file, text)
    with wave.open(str(file)) as spoken:
        samples, rate = np.frombuffer(spoken.readframes(-1), np.int16), spoken.getframerate()
    resampled = np.fft.irfft(np.fft.rfft(samples), len(samples) * 16000 // rate) / 2
    with wave.open(str(file), "w") as written:
        written.setparams((1, 2, 16000, 0, "NONE", ""))
        written.writeframes(resampled.astype(np.int16).tobytes())


def test_the_transcription_equals_that_of_transformers(programs, tmp_path):
    speak(
        "The weather is fine this morning and we are going to the station to meet some old friends",
        file := tmp_path / "speech.wav",
    )
    expected = output_of(PYTHON, "-c", TRANSCRIPT, MODELS["WHISPER"][0], file)
    assert output_of(programs / "transcribe", file) == expected and "the station" in expected


@pytest.mark.parametrize("names", [[""], ["encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"]])
def test_whispers_crate_holds_each_weight_once(names, exports, tmp_path):
    pyburnonnx.crate([Path(exports["WHISPER"], name) for name in names], tmp_path)
    tensors = header_of(tmp_path / "model.bpk")["tensors"].values()
    spans = {tuple(tensor["data_offsets"]) for tensor in tensors if tensor["dtype"] == "F32"}  # keys may share one
    assert sum(end - start for start, end in spans) == 4 * WHISPER_PARAMETERS
