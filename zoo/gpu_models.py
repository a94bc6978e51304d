"""The GPU benchmark's models: built from configurations, with seeded weights, on the card."""

import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import transformers


def _vary_vectors(model: Any) -> None:
    """Biases start at 0, and scales at 1 or at 0, which would hide whole blocks."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 and name.endswith("bias"):
            parameter.data.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.data.uniform_(0.7, 1.0)


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any) -> Any:
        return self.model(input_ids=input_ids).last_hidden_state


def bert_large(device: str, layers: int = 24) -> Any:
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=layers, num_attention_heads=16, intermediate_size=4096
    )
    with torch.device(device):
        model = transformers.BertModel(config, add_pooling_layer=False)
    _vary_vectors(model)
    return Encoder(model).eval()


def resnet50(device: str) -> Any:
    torch.manual_seed(0)
    model = timm.create_model("resnet50").to(device)
    _vary_vectors(model)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
        # A trained block adds little to its input. One that does not amplifies rounding errors.
        if name.endswith("bn3"):
            module.weight.data *= 0.2
    # One run in training mode gives the batch norms statistics that suit those weights.
    with torch.no_grad():
        model(torch.randn(8, 3, 224, 224, device=device))
    return model.eval()


def llama_1b(device: str, layers: int = 16) -> Any:
    """The sizes of Llama 3.2 1B."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device(device):
        model = transformers.LlamaForCausalLM(config)
    _vary_vectors(model)
    frequencies = model.model.rotary_emb.inv_freq
    model.half()
    model.model.rotary_emb.inv_freq = frequencies
    return model.eval()


def export(module: Any, example: Any, path: Path) -> None:
    """The input is "x" and the output "y". All its axes are free but an image's channels."""
    axes = {0: "batch", 1: "length"} if example.ndim == 2 else {0: "batch", 2: "high", 3: "wide"}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            # The exporter takes an axis of size 1 as fixed.
            (torch.cat([example[:1]] * 2),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_shapes=[axes],
            dynamo=True,
            verbose=False,
        )


class StaticDecoder(torch.nn.Module):  # type: ignore[misc]
    """One token of a Llama with a cache of fixed size, so that it compiles to one CUDA graph."""

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        self.model = model
        config = model.config
        shape = (1, config.num_key_value_heads, capacity, config.head_dim)
        like = model.lm_head.weight
        for index in range(2 * config.num_hidden_layers):
            self.register_buffer(f"cache_{index}", like.new_zeros(shape))
        self.register_buffer("places", torch.arange(capacity, device=like.device))
        cosines, sines = model.model.rotary_emb(like, self.places[None])
        self.register_buffer("cosines", cosines[0])
        self.register_buffer("sines", sines[0])

    def forward(self, token: Any, position: Any) -> Any:
        body = self.model.model
        size = self.model.config.head_dim
        cosines, sines = self.cosines[position], self.sines[position]
        is_seen = (self.places <= position).view(1, 1, 1, -1)

        def heads(rows: Any) -> Any:
            return rows.view(1, -1, 1, size)

        def rotate(rows: Any) -> Any:
            first, second = rows.chunk(2, dim=-1)
            return rows * cosines + torch.cat([-second, first], dim=-1) * sines

        stream = body.embed_tokens(token)
        for index, layer in enumerate(body.layers):
            attention = layer.self_attn
            x = layer.input_layernorm(stream)
            keys = getattr(self, f"cache_{2 * index}")
            values = getattr(self, f"cache_{2 * index + 1}")
            keys[:, :, position] = rotate(heads(attention.k_proj(x)))
            values[:, :, position] = heads(attention.v_proj(x))
            # The heads that share a key head stand in for queries, so the cache is not repeated.
            queries = rotate(heads(attention.q_proj(x))).view(1, keys.shape[1], -1, size)
            mixed = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_seen)
            stream = stream + attention.o_proj(mixed.reshape(1, 1, -1))
            stream = stream + layer.mlp(layer.post_attention_layernorm(stream))
        return self.model.lm_head(body.norm(stream))
