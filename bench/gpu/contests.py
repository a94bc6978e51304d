"""Each model of the GPU benchmark, made ready in Tenon and in compiled PyTorch, and checked."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tenon
from tenon import OrtValue
from zoo import gpu_models
from zoo.decoder_graph import cache_names, round_to_blocks, write_decoder

PROMPT_TOKENS = 128
NEW_TOKENS = 256
CAPACITY = 512


@dataclass
class Contest:
    """Each run waits for the card. The errors are against PyTorch in float32."""

    own: Callable[[], object]
    peer: Callable[[], object]
    own_error: float
    peer_error: float
    compile_seconds: float
    #: How many steps one run takes, and the bytes of weights that Tenon reads in each.
    steps: int = 1
    weight_bytes: int = 0


def error_of(found: Any, expected: Any) -> float:
    return float((found.double() - expected.double()).norm() / expected.double().norm())


def bound_run(session: Any, inputs: dict[str, Any], output: Any) -> Callable[[], object]:
    """A run on tensors of the card's, which has filled `output` from a replayed graph."""
    binding = session.io_binding()
    for name, tensor in inputs.items():
        binding.bind_ortvalue_input(name, OrtValue.from_dlpack(tensor))
    binding.bind_ortvalue_output(session.get_outputs()[0].name, OrtValue.from_dlpack(output))
    for _ in range(4):
        output.fill_(torch.nan)
        session.run_with_iobinding(binding)
    return lambda: session.run_with_iobinding(binding)


def compile_and_capture(module: Any, *inputs: Any) -> tuple[Callable[[], object], Any, float]:
    """A replay of the compiled module's CUDA graph, its output, and the seconds of compiling."""
    compiled = torch.compile(module, dynamic=False)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        start = time.perf_counter()
        compiled(*inputs)
        seconds = time.perf_counter() - start
        for _ in range(3):
            compiled(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = compiled(*inputs)

    def replay() -> object:
        graph.replay()
        torch.cuda.synchronize()
        # The graph holds only their addresses.
        return compiled, inputs, output

    return replay, output, seconds


def whole_model(name: str, batch: int, path: Path, from_float32: bool = False) -> Contest:
    """`from_float32` gives Tenon a float32 file, and the precision option."""
    is_text = name == "bert"
    model = gpu_models.bert_large("cuda") if is_text else gpu_models.resnet50("cuda")
    if is_text:
        x = torch.randint(1000, 30000, (batch, 128), device="cuda")
    else:
        x = torch.randn(batch, 3, 224, 224, device="cuda").half()
    wide_x = x if is_text else x.float()
    expected = model(wide_x)
    halved = copy.deepcopy(model).half()
    own_x = wide_x if from_float32 else x
    gpu_models.export(model if from_float32 else halved, own_x, path)
    options = {"precision": "float16"} if from_float32 else {}
    session = tenon.InferenceSession(
        path, providers=[("CUDAExecutionProvider", options)], device="cuda"
    )
    y = torch.full_like(expected, torch.nan, dtype=torch.float32 if from_float32 else torch.half)
    own = bound_run(session, {"x": own_x}, y)

    if not is_text:
        halved = halved.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    peer, peer_y, seconds = compile_and_capture(halved, x)
    peer()
    return Contest(own, peer, error_of(y, expected), error_of(peer_y, expected), seconds)


class Generation:
    """Tenon's side: the cache stays in place, and the mask grows with every token."""

    def __init__(self, path: Path, config: Any, tokens: Any) -> None:
        self.session = tenon.InferenceSession(path, device="cuda")
        self.binding = self.session.io_binding()
        self.mask = torch.ones(CAPACITY, dtype=torch.int64, device="cuda")
        self.token = tokens[:, -1:].clone()
        shape = (1, config.num_key_value_heads, CAPACITY, config.head_dim)
        layers = config.num_hidden_layers
        for past, present in zip(
            cache_names(layers, "past_key_values"), cache_names(layers, "present"), strict=True
        ):
            cache = OrtValue.from_dlpack(torch.zeros(shape, dtype=torch.half, device="cuda"))
            self.binding.bind_ortvalue_input(past, cache)
            self.binding.bind_ortvalue_output(present, cache)
        self.binding.bind_ortvalue_input("input_ids", OrtValue.from_dlpack(tokens[:, :-1].clone()))
        self.binding.bind_output("logits", "cuda")
        self.step(PROMPT_TOKENS)
        self.logits = torch.zeros(1, 1, config.vocab_size, dtype=torch.half, device="cuda")
        self.binding.bind_ortvalue_input("input_ids", OrtValue.from_dlpack(self.token))
        self.binding.bind_ortvalue_output("logits", OrtValue.from_dlpack(self.logits))

    def step(self, total: int) -> None:
        address = self.mask.data_ptr()
        self.binding.bind_input("attention_mask", "cuda", 0, np.int64, (1, total), address)
        self.session.run_with_iobinding(self.binding)

    def run(self) -> None:
        for total in range(PROMPT_TOKENS + 1, PROMPT_TOKENS + NEW_TOKENS + 1):
            self.step(total)


def decoder(four_bits: bool, path: Path) -> Contest:
    """A prompt, and then one token again and again. The peer is float16 in either case."""
    model = gpu_models.llama_1b("cuda")
    write_decoder(model, path, 0 if four_bits else None)
    matrices = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    for matrix in matrices if four_bits else []:
        matrix.weight.data = round_to_blocks(matrix.weight)
    weights = sum(matrix.weight.numel() for matrix in matrices)
    tokens = torch.randint(0, model.config.vocab_size, (1, PROMPT_TOKENS + 1), device="cuda")
    text = torch.cat([tokens, tokens[:, -1:].expand(1, NEW_TOKENS - 1)], dim=1)
    expected = copy.deepcopy(model).float()(text).logits[:, -1:]
    own = Generation(path, model.config, tokens)
    own.run()

    static = gpu_models.StaticDecoder(model, CAPACITY)
    token = tokens[:, :1].clone()
    position = torch.zeros(1, dtype=torch.int64, device="cuda")
    replay, logits, seconds = compile_and_capture(static, token, position)
    for index in range(PROMPT_TOKENS):
        replay()
        token.copy_(tokens[:, index + 1 : index + 2])
        position.add_(1)

    def peer() -> None:
        for index in range(PROMPT_TOKENS, PROMPT_TOKENS + NEW_TOKENS):
            position.fill_(index)
            replay()

    peer()
    # A block of 32 has 16 bytes of codes and a scale.
    weight_bytes = weights // 32 * 18 if four_bits else 2 * weights
    errors = error_of(own.logits, expected), error_of(logits, expected)
    return Contest(own.run, peer, *errors, seconds, NEW_TOKENS, weight_bytes)
