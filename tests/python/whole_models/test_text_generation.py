"""The generation example writes what PyTorch writes."""

import subprocess
import sys

import pytest

from programs import ROOT

pytestmark = pytest.mark.models


def check_example(source, folder, prompt, count, device):
    import torch
    import transformers

    def run(script, *arguments):
        command = [sys.executable, ROOT / script, *arguments]
        return subprocess.check_output(list(map(str, command)), text=True)

    run("zoo/decoder_graph.py", source, folder, "--type", "float32")
    printed = run(
        "examples/generate_text.py", folder, prompt, "--tokens", count, "--device", device
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    with torch.no_grad():
        for _ in range(count):
            tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(2)], dim=1)
    assert printed.startswith(tokenizer.decode(tokens[0], skip_special_tokens=True) + "\n[")


def test_a_pretrained_model(device, tmp_path):
    check_example("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path, "A mortise is", 16, device)


def test_a_seeded_model(device, tmp_path):
    """It needs no download."""
    import tokenizers
    import torch
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(32)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(
        tmp_path / "source"
    )
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "source")
    check_example(tmp_path / "source", tmp_path / "onnx", "w3 w7 w11", 16, device)
