"""SmolLM2-135M with 4-bit weights, in the fused operators that ONNX Runtime runs fastest."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import seeded
from model_cache import cached
from models import Feed
from zoo import token_ids

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
POSITIONS = 2048
MICROSOFT = "com.microsoft"


def quantize_blocks(weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Codes and scales for [columns, depth]. Each block's largest weight gets the code 0."""
    blocks = weights.reshape(len(weights), -1, BLOCK)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2)[..., None], axis=2)
    scales = np.where(largest == 0, 1, largest / -8).astype(np.float32)
    codes = np.clip(np.rint(blocks / scales) + 8, 0, 15).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]


class _Decoder:
    def __init__(self, accuracy_level: int) -> None:
        self.accuracy_level = accuracy_level
        self.model = seeded.load_model(transformers.AutoModelForCausalLM, SMOLLM2)
        self.config = self.model.config
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any) -> str:
        array = values.detach().numpy() if isinstance(values, torch.Tensor) else values
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add(self, operator: str, *inputs: str, outputs: str = "{0}", **attributes: Any) -> str:
        """Returns a fresh name. `outputs` lists the node's outputs, with {0} for that name."""
        name = f"{operator}_{len(self.nodes)}"
        names = outputs.format(name).split(",")
        self.nodes.append(helper.make_node(operator, inputs, names, name, **attributes))
        return name

    def linear(self, x: str, *layers: Any) -> str:
        weights = torch.cat([layer.weight for layer in layers]).detach().numpy()
        return self.add(
            "MatMulNBits",
            x,
            *map(self.constant, quantize_blocks(weights)),
            domain=MICROSOFT,
            N=weights.shape[0],
            K=weights.shape[1],
            bits=4,
            block_size=BLOCK,
            accuracy_level=self.accuracy_level,
        )

    def add_and_normalize(self, stream: str, addend: str, norm: Any) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        name = self.add(
            "SkipSimplifiedLayerNormalization",
            stream,
            addend,
            self.constant(norm.weight),
            outputs="{0},,,{0}_sum",
            domain=MICROSOFT,
            epsilon=self.config.rms_norm_eps,
        )
        return name, name + "_sum"

    def attend(self, x: str, attention: Any, index: int, tables: list[str]) -> str:
        mixed = self.add(
            "GroupQueryAttention",
            self.linear(x, attention.q_proj, attention.k_proj, attention.v_proj),
            *["", "", f"past_{2 * index}", f"past_{2 * index + 1}", "last", "total", *tables],
            outputs=f"{{0}},present_{2 * index},present_{2 * index + 1}",
            domain=MICROSOFT,
            num_heads=self.config.num_attention_heads,
            kv_num_heads=self.config.num_key_value_heads,
            do_rotary=1,
        )
        return self.linear(mixed, attention.o_proj)

    def feed_forward(self, x: str, mlp: Any) -> str:
        gate = self.linear(x, mlp.gate_proj)
        gate = self.add("Mul", gate, self.add("Sigmoid", gate))
        return self.linear(self.add("Mul", gate, self.linear(x, mlp.up_proj)), mlp.down_proj)

    def build(self) -> onnx.ModelProto:
        body = self.model.model
        angles = torch.outer(torch.arange(POSITIONS), body.rotary_emb.inv_freq)
        tables = [self.constant(angles.cos()), self.constant(angles.sin())]
        norms = [layer.input_layernorm for layer in body.layers] + [body.norm]
        stream = self.add("Gather", self.constant(body.embed_tokens.weight), "input_ids")
        gain = self.constant(norms[0].weight)
        x = self.add("SimplifiedLayerNormalization", stream, gain, epsilon=self.config.rms_norm_eps)
        for index, layer in enumerate(body.layers):
            mixed = self.attend(x, layer.self_attn, index, tables)
            x, stream = self.add_and_normalize(stream, mixed, layer.post_attention_layernorm)
            x, stream = self.add_and_normalize(
                stream, self.feed_forward(x, layer.mlp), norms[index + 1]
            )
        self.add("Identity", self.linear(x, self.model.lm_head), outputs="logits")

        declare = helper.make_tensor_value_info
        heads, size = self.config.num_key_value_heads, self.config.head_dim
        inputs = [
            declare("input_ids", TensorProto.INT64, [1, "length"]),
            declare("last", TensorProto.INT32, [1]),
            declare("total", TensorProto.INT32, []),
        ]
        outputs = [declare("logits", TensorProto.FLOAT, [1, "length", self.config.vocab_size])]
        for index in range(2 * len(body.layers)):
            inputs.append(declare(f"past_{index}", TensorProto.FLOAT, [1, heads, "past", size]))
            outputs.append(declare(f"present_{index}", TensorProto.FLOAT, [1, heads, "all", size]))
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def model_file(accuracy_level: int) -> Path:
    def fill(folder: Path) -> None:
        onnx.save(_Decoder(accuracy_level).build(), folder / "model.onnx")

    return cached(f"bench-smollm2-4bit-level{accuracy_level}", fill) / "model.onnx"


@functools.cache
def feed(length: int, past: int) -> Feed:
    """`length` new tokens of a text, and the cache that ONNX Runtime makes of those before."""
    config = seeded.load_config(SMOLLM2)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    cache = [empty] * (2 * config.num_hidden_layers)
    if past > 0:
        _, *cache = onnxruntime.InferenceSession(model_file(1)).run(None, feed(past, 0))
    return {
        "input_ids": token_ids(SMOLLM2, past + length)[:, past:],
        "last": np.array([past + length - 1], np.int32),
        "total": np.array(past + length, np.int32),
        **{f"past_{index}": array for index, array in enumerate(cache)},
    }


def weight_bytes(file: Path) -> int:
    """What one token must read: the codes and scales of every matrix."""
    graph = onnx.load(file).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(len(constant.raw_data) for constant in graph.initializer if constant.name in read)
