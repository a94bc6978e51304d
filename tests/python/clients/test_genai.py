"""The files of onnxruntime-genai's builder, through onnxruntime-genai and by themselves."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from genai_families import FAMILIES, VOCABULARY, built, checkpoint

import tenon
from graphs import assert_close, load, normal
from programs import output_of

pytestmark = pytest.mark.models

SCRIPT = Path(__file__).with_name("run_genai.py")
#: With int8 activations, each runtime would round in its own way, and random models amplify that.
EXACT = "accuracy_level=1"
#: ONNX Runtime cannot run its experts on the CPU.
WITH_GEGLU = "Gemma4ForConditionalGeneration"


@pytest.fixture
def generate(tmp_path):
    def run(way, folder, *rest, on_tenon=True):
        python = [sys.executable, *(["-m", "tenon"] if on_tenon else [])]
        output_of(*python, SCRIPT, way, folder, tmp_path / "result.npz", *rest)
        results = dict(np.load(tmp_path / "result.npz"))
        assert (results.pop("steps") > 0) == on_tenon
        return results

    return run


def assert_same_tokens(generate, *arguments):
    ours, theirs = generate(*arguments), generate(*arguments, on_tenon=False)
    for name, expected in theirs.items():
        assert_close(ours[name], expected, 1e-4)
    return ours


@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != WITH_GEGLU])
def test_a_family(family, precision, generate):
    assert_same_tokens(generate, "generator", built(family, precision, "cpu", EXACT))


def test_experts_with_geglu(generate):
    import torch
    import transformers

    folder = built(WITH_GEGLU, "fp32", "cpu", EXACT)
    assert len(generate("generator", folder)["tokens"]) == 28
    # The builder's RoPE for this family is not Transformers', so only a first token can agree. It
    # also writes the exact GELU for the tanh form.
    model = getattr(transformers, WITH_GEGLU).from_pretrained(checkpoint(WITH_GEGLU))
    expected = model(torch.tensor([[5]])).logits.detach().numpy()
    assert_close(prompt_logits(folder, "cpu")[:, :1], expected, 1e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("LlamaForCausalLM", ["matmulnbits_weights_prepacked=1"]),
        ("LlamaForCausalLM", ["matmulnbits_weights_prepacked=2", "block_size=64"]),
        ("Lfm2MoeForCausalLM", ["qmoe_weights_prepacked=1"]),
        ("Lfm2MoeForCausalLM", ["qmoe_weights_prepacked=-1"]),
        ("Lfm2MoeForCausalLM", ["qmoe_weights_prepacked=1", "moe_quant_type=int8"]),
    ],
)
def test_weights_in_the_layout_of_cutlass(family, options, device):
    name = options[0].partition("=")[0]
    found = prompt_logits(built(family, "int4", "cuda", *options), device)
    plain = built(family, "int4", "cuda", f"{name}=0", *options[1:])
    assert_close(found, prompt_logits(plain, device), 2e-3)


def prompt_logits(folder, device):
    session = load(folder / "model.onnx", device)
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    length = 7
    feed = {}
    for each in session.get_inputs():
        sizes = {"batch_size": 1, "past_sequence_length": 0, "kv_cache_dim": decoder["head_size"]}
        sizes |= {axis: 8 for axis in each.shape if "sliding" in str(axis)}
        shape = [sizes.get(axis, length) if isinstance(axis, str) else axis for axis in each.shape]
        value = {
            "input_ids": 5 + 17 * np.arange(length),
            "position_ids": np.arange(length),
            "attention_mask": 1,
        }
        dtype = each.type[7:-1].replace("float16", "half").replace("float", "single")
        feed[each.name] = np.full(shape, value.get(each.name, 0), dtype)
    return session.run(["logits"], feed)[0].astype(np.float32)


@pytest.mark.parametrize(("precision", "plain"), [("fp16", "fp32"), ("int4", "int4")])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_for_cuda(family, precision, plain, device):
    """It has the weights of the CPU's file, in other layouts and under other operators."""
    found = prompt_logits(built(family, precision, "cuda"), device)
    expected = prompt_logits(built(family, plain, "cpu", EXACT), "cpu")
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["LlamaForCausalLM", "Qwen3ForCausalLM"])
def test_the_engine(family, generate, tmp_path):
    """ONNX Runtime has no paged attention on the CPU, so the plain file gives the tokens."""
    paged = built(
        family, "fp16", "cuda", "use_paged_attention=true", "paged_block_size=16", "num_blocks=16"
    )
    paged = shutil.copytree(paged, tmp_path / "paged")
    config = json.loads((paged / "genai_config.json").read_text())
    config["model"]["decoder"]["session_options"]["provider_options"] = []
    (paged / "genai_config.json").write_text(json.dumps(config))
    found = generate("engine", paged)["tokens"]
    expected = generate("generator", built(family, "fp32", "cpu", EXACT), on_tenon=False)["tokens"]
    np.testing.assert_array_equal(found[0], expected)


def test_an_adapter(generate, tmp_path):
    """It gives the logits a bias, whose default is zeros."""
    folder = shutil.copytree(built("LlamaForCausalLM", "fp32", "cpu", EXACT), tmp_path / "model")
    model = onnx.load(folder / "model.onnx")
    (last,) = (node for node in model.graph.node if "logits" in node.output)
    last.output[0] = "plain_logits"
    model.graph.node.append(onnx.helper.make_node("Add", ["plain_logits", "bias"], ["logits"]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [VOCABULARY]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(VOCABULARY, "f"), "bias"))
    onnx.save(model, folder / "model.onnx")
    bias = normal(VOCABULARY)
    adapter = tenon.AdapterFormat()
    adapter.set_parameters({"bias": tenon.OrtValue.ortvalue_from_numpy(bias)})
    adapter.export_adapter(tmp_path / "bias.onnx_adapter")
    adapted = assert_same_tokens(generate, "generator", folder, tmp_path / "bias.onnx_adapter")
    assert_close(adapted["logits"], generate("generator", folder)["logits"] + bias)
