"""A Hugging Face Llama as an ONNX file of fused operators, laid out as ONNX Runtime GenAI's."""

import argparse
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
import transformers
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
POSITIONS = 2048
MICROSOFT = "com.microsoft"
#: Larger constants go into a file of their own, since a model may pass protobuf's 2 GB.
MOST_INLINE_BYTES = 1024


def quantize_blocks(weights: Any) -> tuple[Any, Any]:
    """Codes and scales for [columns, depth]. Each block's largest weight gets the code 0."""
    blocks = weights.float().reshape(len(weights), -1, BLOCK)
    largest = blocks.gather(2, blocks.abs().argmax(2, keepdim=True))
    scales = torch.where(largest == 0, 1, largest / -8).to(weights.dtype)
    return (torch.round(blocks / scales) + 8).clamp(0, 15).to(torch.uint8), scales


def round_to_blocks(weights: Any) -> Any:
    """The weights that the 4-bit codes stand for."""
    codes, scales = quantize_blocks(weights)
    return ((codes.float() - 8) * scales).reshape(weights.shape).to(weights.dtype)


def cache_names(layers: int, kind: str) -> list[str]:
    """`kind` is "past_key_values" or "present"."""
    return [f"{kind}.{layer}.{side}" for layer in range(layers) for side in ("key", "value")]


class _Decoder:
    def __init__(self, model: Any, accuracy_level: int | None, data: BinaryIO) -> None:
        self.model = model
        self.config = model.config
        self.accuracy_level = accuracy_level
        self.data = data
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any) -> str:
        array: NDArray[Any] = torch.as_tensor(values).detach().contiguous().cpu().numpy()
        name = f"constant_{len(self.constants)}"
        if array.nbytes <= MOST_INLINE_BYTES:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        place = {
            "location": Path(self.data.name).name,
            "offset": self.data.tell(),
            "length": array.nbytes,
        }
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(array.data)
        self.constants.append(tensor)
        return name

    def add(self, operator: str, *inputs: str, outputs: str = "{0}", **attributes: Any) -> str:
        """Returns a fresh name. `outputs` lists the node's outputs, with {0} for that name."""
        name = f"{operator}_{len(self.nodes)}"
        names = outputs.format(name).split(",")
        self.nodes.append(helper.make_node(operator, inputs, names, name, **attributes))
        return name

    def linear(self, x: str, *layers: Any) -> str:
        weights = torch.cat([layer.weight for layer in layers])
        if self.accuracy_level is None:
            return self.add("MatMul", x, self.constant(weights.T))
        codes, scales = quantize_blocks(weights)
        return self.add(
            "MatMulNBits",
            x,
            self.constant(codes[..., ::2] | codes[..., 1::2] << 4),
            self.constant(scales[..., 0]),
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

    def measure_mask(self) -> list[str]:
        """Each row's last position, and the total length."""
        one = self.constant([1])
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", one), one)
        total = self.add("Gather", self.add("Shape", "attention_mask"), self.constant(1))
        return [self.add("Cast", length, to=TensorProto.INT32) for length in (last, total)]

    def attend(self, x: str, attention: Any, index: int, shared: list[str]) -> str:
        mixed = self.add(
            "GroupQueryAttention",
            self.linear(x, attention.q_proj, attention.k_proj, attention.v_proj),
            *["", "", f"past_key_values.{index}.key", f"past_key_values.{index}.value", *shared],
            outputs=f"{{0}},present.{index}.key,present.{index}.value",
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

    def add_layers(self) -> None:
        body = self.model.model
        angles = torch.outer(torch.arange(POSITIONS), body.rotary_emb.inv_freq.float().cpu())
        tables = [self.constant(table.to(body.dtype)) for table in (angles.cos(), angles.sin())]
        shared = self.measure_mask() + tables
        norms = [layer.input_layernorm for layer in body.layers] + [body.norm]
        stream = self.add("Gather", self.constant(body.embed_tokens.weight), "input_ids")
        gain = self.constant(norms[0].weight)
        x = self.add("SimplifiedLayerNormalization", stream, gain, epsilon=self.config.rms_norm_eps)
        for index, layer in enumerate(body.layers):
            mixed = self.attend(x, layer.self_attn, index, shared)
            x, stream = self.add_and_normalize(stream, mixed, layer.post_attention_layernorm)
            x, stream = self.add_and_normalize(
                stream, self.feed_forward(x, layer.mlp), norms[index + 1]
            )
        self.add("Identity", self.linear(x, self.model.lm_head), outputs="logits")

    def build(self) -> onnx.ModelProto:
        self.add_layers()
        declare = helper.make_tensor_value_info
        floats = helper.np_dtype_to_tensor_dtype(
            np.dtype(str(self.model.dtype).removeprefix("torch."))
        )
        heads, size = self.config.num_key_value_heads, self.config.head_dim
        layers = self.config.num_hidden_layers
        inputs = [
            declare("input_ids", TensorProto.INT64, ["batch", "length"]),
            declare("attention_mask", TensorProto.INT64, ["batch", "total"]),
        ]
        outputs = [declare("logits", floats, ["batch", "length", self.config.vocab_size])]
        for name in cache_names(layers, "past_key_values"):
            inputs.append(declare(name, floats, ["batch", heads, "past", size]))
        for name in cache_names(layers, "present"):
            outputs.append(declare(name, floats, ["batch", heads, "all", size]))
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_decoder(model: Any, path: Path, accuracy_level: int | None = None) -> None:
    """With an accuracy level, the matrices have 4 bits."""
    with path.with_suffix(".data").open("wb") as data, torch.no_grad():
        onnx.save(_Decoder(model, accuracy_level, data).build(), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on the hub, or its folder")
    parser.add_argument("folder", type=Path, help="where model.onnx and tokenizer.json go")
    parser.add_argument("--type", choices=["float16", "float32"], default="float16")
    parser.add_argument("--four-bits", action="store_true")
    arguments = parser.parse_args()
    model = transformers.LlamaForCausalLM.from_pretrained(arguments.model, dtype=arguments.type)
    transformers.AutoTokenizer.from_pretrained(arguments.model).save_pretrained(arguments.folder)
    write_decoder(model, arguments.folder / "model.onnx", 0 if arguments.four_bits else None)


if __name__ == "__main__":
    main()
