"""Run with PyTorch: puts tiny models with random weights through onnxruntime-genai's builder.

Usage: tiny_exports.py FOLDER FAMILY-PRECISION-PROVIDER[-whole]...

With `-whole`, no cache slides.
"""

import json
import runpy
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

SIZES = {
    "vocab_size": 72,  # the builder takes the first layer of this width for the last
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOW = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CONVOLVING = {"layer_types": ["conv", "full_attention"]}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64}
FAMILIES = {
    "gemma2": ("Gemma2ForCausalLM", SIZES | WINDOW),
    "gemma3": ("Gemma3ForCausalLM", SIZES | WINDOW),
    "gptoss": ("GptOssForCausalLM", SIZES | WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen3": ("Qwen3ForCausalLM", SIZES),
    "lfm2": ("Lfm2ForCausalLM", SIZES | CONVOLVING | {"block_auto_adjust_ff_dim": False}),
    "lfm2moe": ("Lfm2MoeForCausalLM", SIZES | CONVOLVING | EXPERTS | {"num_dense_layers": 1}),
    "qwen35": ("Qwen3_5ForConditionalGeneration", {"text_config": SIZES | DELTA, "vision_config": VISION}),
    "qwen35moe": (
        "Qwen3_5MoeForConditionalGeneration",
        {"text_config": SIZES | DELTA | EXPERTS | {"shared_expert_intermediate_size": 32}, "vision_config": VISION},
    ),
}


def save_checkpoint(family, folder):
    name, config = FAMILIES[family]
    architecture = getattr(transformers, name)
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**config))
    # As they start, all norms are alike, and attention hardly depends on its keys. Rounding keeps an f16 export exact.
    for weight in model.parameters():
        weight.data = (weight + torch.randn_like(weight) / 8).half().float()
    model.save_pretrained(folder)
    if family == "gemma3":  # the builder reads these where transformers 4 had them
        saved = json.loads((file := folder / "config.json").read_text())
        saved["rope_parameters"] |= saved["rope_parameters"]["full_attention"]
        file.write_text(json.dumps(saved))
        architecture.config_class.rope_local_base_freq = 1e4
    words = tokenizers.models.WordLevel({str(k): k for k in range(SIZES["vocab_size"])}, "0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def export(folder, name):
    family, precision, provider, *whole = name.split("-")
    save_checkpoint(family, folder / family)
    paths = ["-i", folder / family, "-o", folder / name, "-c", folder / "cache"]
    options = ["-p", precision, "-e", provider, "--extra_options", "exclude_embeds=false", "hf_token=false"]
    options += ["windowed_kv_cache=false"] if whole else []
    sys.argv[1:] = map(str, paths + options)
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


if __name__ == "__main__":
    for name in (arguments := sys.argv[1:])[1:]:
        export(Path(arguments[0]), name)
