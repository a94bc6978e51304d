"""For test_checkpointing.py: prints by how many MB some steps raise the peak of memory."""

import re
import sys
from pathlib import Path

import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

from tenon.torch import accelerate


class Blocks(nn.Module):
    def __init__(self, is_checkpointed):
        super().__init__()
        self.is_checkpointed = is_checkpointed
        self.table = nn.Embedding(500, 128)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 1024), nn.GELU(), nn.Linear(1024, 128))
            for _ in range(12)
        )

    def forward(self, input_ids, labels):
        x = self.table(input_ids)
        for block in self.blocks:
            x = x + (
                checkpoint(block, x, use_reentrant=False) if self.is_checkpointed else block(x)
            )
        return (x.square().mean(),)


def llama(is_checkpointed):
    config = transformers.LlamaConfig(
        vocab_size=500,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=12,
        num_attention_heads=2,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    if is_checkpointed:
        model.gradient_checkpointing_enable()
    return model


MODELS = {"blocks": Blocks, "llama": llama}


def resident_bytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) << 10


def main(name, device, *options):
    model = MODELS[name]("checkpoint" in options).to(device).train()
    model = accelerate(model, strict=True) if "tenon" in options else model

    def step(rows, length):
        tokens = torch.randint(500, (rows, length), device=device)
        model(input_ids=tokens, labels=tokens)[0].backward()
        model.zero_grad()

    # The capture's own memory does not count, and what is kept between steps does.
    step(2, 5)
    if device == "cuda":
        start = torch.cuda.memory_allocated()
    else:
        Path("/proc/self/clear_refs").write_text("5")
        start = resident_bytes("VmRSS")
    for _ in range(2):
        step(16, 256)
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else resident_bytes("VmHWM")
    print((peak - start) >> 20)


if __name__ == "__main__":
    main(*sys.argv[1:])
