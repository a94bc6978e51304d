"""Small configurations of real models, with random weights, and batches for them."""

import torch
import transformers

VOCABULARY = 259
LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def bert(dropout=0.0):
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        intermediate_size=128,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        **LAYERS,
    )
    return transformers.BertForMaskedLM(config)


def gpt2():
    off = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, **LAYERS, **off, **ends)
    return transformers.GPT2LMHeadModel(config)


def llama():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, intermediate_size=96, num_key_value_heads=1, **LAYERS
    )
    return transformers.LlamaForCausalLM(config)


def vit():
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, intermediate_size=128, num_labels=10, **LAYERS
    )
    return transformers.ViTForImageClassification(config)


def resnet18():
    config = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16, 32, 64],
        depths=[2, 2, 2, 2],
        layer_type="basic",
        num_labels=10,
    )
    return transformers.ResNetForImageClassification(config)


def text(generator, rows=4, length=24):
    """Rows of several lengths."""
    tokens = torch.randint(VOCABULARY, (rows, length), generator=generator)
    mask = torch.arange(length) < length - torch.arange(rows)[:, None]
    labels = tokens.masked_fill(~mask, -100)
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": labels}


def images(generator, rows=8, size=32):
    return {
        "pixel_values": torch.randn(rows, 3, size, size, generator=generator),
        "labels": torch.randint(10, (rows,), generator=generator),
    }


MODELS = {
    "bert": (bert, text),
    "gpt2": (gpt2, text),
    "llama": (llama, text),
    "vit": (vit, images),
    "resnet18": (resnet18, lambda generator: images(generator, size=64)),
}


def to_device(batch, device):
    return {name: tensor.to(device) for name, tensor in batch.items()}
