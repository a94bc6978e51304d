"""Tiny seeded models of the families of onnxruntime-genai's builder, and its files for them."""

import importlib.metadata
import sys
from pathlib import Path

from zoo.model_cache import cached

#: The builder takes any layer of this width for the output layer.
VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "initializer_range": 0.08,
}
HEAD = {"head_dim": 32}
WINDOWS = HEAD | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SHORT_CONV = {"layer_types": ["conv", "full_attention"]}
LONG_ROPE = {
    "original_max_position_embeddings": 16,
    "rope_parameters": {
        "rope_type": "longrope",
        "type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.1] * 16,
        "long_factor": [2.0] * 16,
    },
}
M_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}
DELTA_NET = HEAD | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": M_ROPE
    | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.25, "mrope_interleaved": True},
}
GEMMA_4 = WINDOWS | {
    "global_head_dim": 64,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 128,
}

#: By Transformers' class: what its text's configuration needs, and that of any vision tower.
FAMILIES = {
    "Ernie4_5ForCausalLM": (HEAD, None),
    "GemmaForCausalLM": (HEAD, None),
    "Gemma2ForCausalLM": (WINDOWS, None),
    "Gemma3ForCausalLM": (WINDOWS, None),
    "Gemma3ForConditionalGeneration": (WINDOWS, VISION),
    "Gemma4ForConditionalGeneration": (
        GEMMA_4 | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2},
        VISION,
    ),
    "Gemma4UnifiedForConditionalGeneration": (GEMMA_4, {}),
    "GptOssForCausalLM": (WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "GraniteForCausalLM": ({}, None),
    "GraniteMoeHybridForCausalLM": (
        {
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "shared_intermediate_size": 128,
            "layer_types": ["attention"] * 2,
            "position_embedding_type": "rope",
        },
        None,
    ),
    "HunYuanDenseV1ForCausalLM": (HEAD, None),
    "Lfm2ForCausalLM": (SHORT_CONV, None),
    "Lfm2MoeForCausalLM": (SHORT_CONV | EXPERTS | {"num_dense_layers": 1}, None),
    "Lfm2VlForConditionalGeneration": (SHORT_CONV, VISION),
    "LlamaForCausalLM": ({}, None),
    "MistralForCausalLM": ({"sliding_window": None}, None),
    "Mistral3ForConditionalGeneration": (HEAD, VISION),
    "NemotronForCausalLM": ({}, None),
    "OlmoForCausalLM": ({}, None),
    "PhiForCausalLM": ({}, None),
    "Phi3ForCausalLM": ({"original_max_position_embeddings": 128}, None),
    "Phi3ForCausalLM long": (LONG_ROPE, None),
    "Qwen2ForCausalLM": ({}, None),
    "Qwen2_5_VLForConditionalGeneration": ({"rope_parameters": M_ROPE}, QWEN_VISION),
    "Qwen3ForCausalLM": (HEAD, None),
    "Qwen3VLForConditionalGeneration": (
        HEAD | {"rope_parameters": M_ROPE | {"mrope_interleaved": True}},
        QWEN_VISION,
    ),
    "Qwen3_5ForConditionalGeneration": (DELTA_NET, QWEN_VISION),
    "Qwen3_5MoeForConditionalGeneration": (
        DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 64},
        QWEN_VISION,
    ),
    "SmolLM3ForCausalLM": ({}, None),
}


def add_fp4_experts(file):
    """GPT-OSS is published with these, and the builder quantises from them."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = load_file(file)
    for name in [
        name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))
    ]:
        experts, inputs, outputs = tensors[name].shape
        blocks = (experts, outputs, inputs // 32)
        tensors[name + "_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[name + "_scales"] = torch.randint(120, 123, blocks, dtype=torch.uint8)
    save_file(tensors, file, {"format": "pt"})


def restore_gemma_fields(config):
    """The builder reads fields that the newest Transformers has replaced."""
    text = config.get_text_config()
    for each in (config, text):
        each.allow_global_per_layer_attribute_access = True
    text.rope_parameters = text.rope_parameters | text.rope_parameters["full_attention"]
    text.rope_local_base_freq = text.rope_parameters["sliding_attention"]["rope_theta"]
    text.global_head_dim = GEMMA_4["global_head_dim"]
    text.num_global_key_value_heads = GEMMA_4["num_global_key_value_heads"]


def checkpoint(family):
    def save(folder):
        import tokenizers
        import torch
        import transformers

        kind = getattr(transformers, family.split()[0])
        text, vision = FAMILIES[family]
        settings = SIZES | text
        if vision is not None:
            settings = {"text_config": settings} | ({"vision_config": vision} if vision else {})
        torch.manual_seed(0)
        # With these digits, the files for CUDA quantise the same numbers.
        kind(kind.config_class(**settings)).bfloat16().float().save_pretrained(folder)
        if family.startswith("GptOss"):
            add_fp4_experts(folder / "model.safetensors")
        words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w3")
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(words),
            pad_token="w0",
            bos_token="w1",
            eos_token="w2",
        ).save_pretrained(folder)

    return cached(f"tiny-{family.replace(' ', '-')}", save)


def built(family, precision, provider, *options):
    """The folder that the unmodified builder writes. Each option is "name=value"."""

    def build(folder):
        import onnxruntime_genai

        # The builder imports its neighbours as a script does.
        sys.path.append(str(Path(onnxruntime_genai.__file__).with_name("models")))
        from onnxruntime_genai.models import builder

        arguments = [
            None,
            str(checkpoint(family)),
            str(folder),
            precision,
            provider,
            str(folder / "scratch"),
        ]
        extra = builder.parse_extra_options(
            *arguments, ["hf_token=false", "exclude_embeds=false", *options]
        )
        if family.startswith(("Gemma3", "Gemma4")):
            restore_gemma_fields(extra["hf_details"]["hf_config"])
        builder.create_model(*arguments, **extra)

    version = importlib.metadata.version("onnxruntime-genai")
    return cached(
        "-".join(["genai", version, *family.split(), precision, provider, *options]), build
    )
