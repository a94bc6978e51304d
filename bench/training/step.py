"""Times a whole training step: forward, backward and fused AdamW, with dropout on.

    python -m bench.training.step bert gpt2                # on the GPU, in bfloat16 autocast
    python -m bench.training.step bert --device cpu --batch 8

The contenders start from the same random weights, and take turns. Memory is the peak of PyTorch's
tensors, plus what the contender made the driver hold besides.
"""

import argparse
import copy
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from bench.harness.tables import print_heading, print_row
from tenon.torch import accelerate

CONTENDERS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda model: model,
    "tenon": accelerate,
    "compile": lambda model: torch.compile(model, mode="reduce-overhead"),
}
MASKED_SHARE = 0.15


def bert(rows: int | None) -> tuple[Any, dict[str, Any]]:
    config = transformers.BertConfig()
    tokens = torch.randint(config.vocab_size, (rows or 32, 128))
    labels = tokens.masked_fill(torch.rand(tokens.shape) > MASKED_SHARE, -100)
    batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": labels}
    return transformers.BertForMaskedLM(config), batch


def gpt2(rows: int | None) -> tuple[Any, dict[str, Any]]:
    config = transformers.GPT2Config(use_cache=False)
    tokens = torch.randint(config.vocab_size, (rows or 8, 1024))
    return transformers.GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}


def llama(rows: int | None) -> tuple[Any, dict[str, Any]]:
    """The shape of SmolLM2-135M."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    tokens = torch.randint(config.vocab_size, (rows or 8, 1024))
    return transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def images(rows: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(rows, 3, 224, 224), "labels": torch.randint(1000, (rows,))}


def vit(rows: int | None) -> tuple[Any, dict[str, Any]]:
    config = transformers.ViTConfig(num_labels=1000)
    return transformers.ViTForImageClassification(config), images(rows or 64)


def resnet50(rows: int | None) -> tuple[Any, dict[str, Any]]:
    config = transformers.ResNetConfig(num_labels=1000)
    return transformers.ResNetForImageClassification(config), images(rows or 64)


def mobilenet(rows: int | None) -> tuple[Any, dict[str, Any]]:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return transformers.MobileNetV2ForImageClassification(config), images(rows or 64)


MODELS = {each.__name__: each for each in (bert, gpt2, llama, vit, resnet50, mobilenet)}


class Contender:
    def __init__(self, name: str, model: Any, batch: dict[str, Any], device: str) -> None:
        self.name = name
        self.device = device
        self.batch = {key: tensor.to(device) for key, tensor in batch.items()}
        self.model = CONTENDERS[name](copy.deepcopy(model).to(device).train())
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)
        self.times: list[float] = []
        self.loss: Any = None

    def step(self) -> None:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            loss = self.model(**self.batch).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss = loss.detach()

    def time_steps(self, count: int) -> float:
        """Seconds for each."""
        start = time.perf_counter()
        for _ in range(count):
            self.step()
        self.loss.item()
        return (time.perf_counter() - start) / count


def gpu_bytes() -> tuple[int, int]:
    """What PyTorch's tensors take, and what the driver counts outside PyTorch's allocator."""
    free, total = torch.cuda.mem_get_info()
    return torch.cuda.memory_allocated(), total - free - torch.cuda.memory_reserved()


def release_cached_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def compare(name: str, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model, batch = MODELS[name](options.batch)
    on_gpu = options.device == "cuda"
    contenders = []
    notes = []
    for each in options.contenders:
        release_cached_memory()
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
            tensors, outside = gpu_bytes()
        contender = Contender(each, model, batch, options.device)
        first_step = f"{contender.time_steps(1):.1f}"
        contender.time_steps(options.steps)
        memory = ""
        if on_gpu:
            peak = torch.cuda.max_memory_allocated() - tensors
            memory = f"{peak / 1e9:.2f} + {(gpu_bytes()[1] - outside) / 1e9:.2f}"
        notes.append([memory, first_step])
        contenders.append(contender)
    for _ in range(options.rounds):
        for contender in contenders:
            contender.times.append(contender.time_steps(options.steps))

    title = f"{name}, {list(next(iter(batch.values())).shape)}"
    baseline = statistics.median(contenders[0].times)
    for contender, note in zip(contenders, notes, strict=True):
        median = statistics.median(contender.times)
        spread = f"{min(contender.times) * 1e3:.1f} to {max(contender.times) * 1e3:.1f}"
        times = [f"{median * 1e3:.2f}", spread, f"{baseline / median:.2f}x"]
        print_row([title, contender.name, *times, f"{contender.loss.item():.3f}", *note])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--batch", type=int, help="rows; each model has its own default")
    parser.add_argument("--steps", type=int, help="in each turn")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.contenders = options.contenders or list(CONTENDERS)[: 3 if on_gpu else 2]
    options.steps = options.steps or (20 if on_gpu else 1)
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{where}, PyTorch {torch.__version__}, Transformers {transformers.__version__}")
    costs = ("Peak GB, in PyTorch + outside", "First step, s")
    print_heading(
        "Model", "Contender", "ms", "Rounds", f"Over {options.contenders[0]}", "Loss", *costs
    )
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
