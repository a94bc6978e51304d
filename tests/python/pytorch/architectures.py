"""Tiny configurations of architectures from five libraries, with random weights and no dropout."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch.nn import functional
from torch.utils import _pytree as pytree

VOCABULARY = 99
CLASSES = 5
#: The rows and a size for each step, and then for the evaluation.
STEPS = [(3, 0), (2, 1), (4, 2), (3, 1)]

#: Each configuration takes those of these that it has.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "embedding_size", "emb_dim"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "hidden_dim", "ffn_dim", "d_inner", "dff"], 48),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "shared_expert_intermediate_size"], 48),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["num_key_value_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["head_dim", "d_kv", "d_head"], 8),
    **dict.fromkeys(["word_embed_proj_dim", "pooler_hidden_size", "moe_intermediate_size"], 32),
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
IS_CHANCE = re.compile(
    r"dropout|pdrop|drop_path|layerdrop|drop_connect|jitter_noise|mask_time_prob"
)


class Architecture(NamedTuple):
    make_model: Callable
    #: Takes the number of rows, and 0, 1 or 2 for the size. Gives the model's keyword arguments.
    make_batch: Callable
    #: With ReLU or max pooling, float32 does not decide which side of a kink a unit lies on.
    dtype: torch.dtype = torch.float32


def loss_of(output):
    """The model's own, or else one that depends on all its outputs."""
    if getattr(output, "loss", None) is not None:
        return output.loss
    leaves = [each for each in pytree.tree_leaves(output) if isinstance(each, torch.Tensor)]
    return sum(
        functional.mse_loss(each, torch.arange(each.numel()).cos().view(each.shape).to(each))
        for each in leaves
        if each.is_floating_point()
    )


def tokens(rows, size):
    length = (12, 9, 17)[size]
    mask = torch.arange(length) < length - torch.arange(rows)[:, None]
    ids = torch.randint(3, VOCABULARY - 1, (rows, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.long()}


def text(rows, size):
    batch = tokens(rows, size)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def translation(rows, size):
    return tokens(rows, size) | {"labels": text(rows, (size + 1) % 3)["labels"]}


def classes(rows):
    return {"labels": torch.randint(CLASSES, (rows,))}


def sentences(rows, size):
    return tokens(rows, size) | classes(rows)


def questions(rows, size):
    # The first answer lies past the end, and is ignored.
    places = {
        name: torch.randint(9, (rows,)).index_fill(0, torch.tensor(0), 20)
        for name in ("start_positions", "end_positions")
    }
    return tokens(rows, size) | places


def pixels(rows, side):
    return torch.randn(rows, 3, side, side)


def fixed_images(rows, _size):
    return {"pixel_values": pixels(rows, 32)} | classes(rows)


def images(rows, size):
    return {"pixel_values": pixels(rows, (64, 64, 96)[size])} | classes(rows)


def segments(rows, size):
    side = (32, 32, 64)[size]
    return {
        "pixel_values": pixels(rows, side),
        "labels": torch.randint(CLASSES, (rows, side, side)),
    }


def objects(rows, size):
    targets = [
        {
            "class_labels": torch.randint(CLASSES, (row + 1,)),
            "boxes": torch.rand(row + 1, 4) / 2 + 0.2,
        }
        for row in range(rows)
    ]
    return {"pixel_values": images(rows, size)["pixel_values"], "labels": targets}


def sound(rows, size):
    length = (800, 640, 1000)[size]
    mask = torch.arange(length) < length - 40 * torch.arange(rows)[:, None]
    labels = text(rows, size)["labels"][:, -6:]
    return {
        "input_values": torch.randn(rows, length),
        "attention_mask": mask.long(),
        "labels": labels,
    }


def speech(rows, size):
    return {"input_features": torch.randn(rows, 8, 40), "labels": text(rows, size)["labels"]}


def captions(rows, size):
    return tokens(rows, size) | {"pixel_values": pixels(rows, 32), "return_loss": True}


def pictured_text(rows, size):
    batch = text(rows, size)
    batch["input_ids"][:, :4] = VOCABULARY - 1
    return batch | {"pixel_values": pixels(rows, 32)}


def small_settings(kind, **own):
    usual = transformers.AutoConfig.for_model(kind).to_dict()
    chances = {
        name: 0.0
        for name, value in usual.items()
        if IS_CHANCE.search(name) and isinstance(value, float)
    }
    return {name: value for name, value in SMALL.items() if name in usual} | chances | own


def from_transformers(task, kind, make_batch, dtype=torch.float32, **own):
    def make_model():
        parts = {name: value() if callable(value) else value for name, value in own.items()}
        config = transformers.AutoConfig.for_model(kind, **small_settings(kind, **parts))
        config.num_labels = 2 if task == "ForQuestionAnswering" else CLASSES
        return getattr(transformers, f"AutoModel{task}").from_config(config)

    return {
        f"{kind} {task.removeprefix('For')}".strip(): Architecture(make_model, make_batch, dtype)
    }


def part(kind, **own):
    return lambda: transformers.AutoConfig.for_model(kind, **small_settings(kind, **own))


def from_timm(name, dtype=torch.float32, sides=(64, 64, 96), **own):
    def make_model():
        import timm

        return timm.create_model(name, num_classes=CLASSES, **own)

    def make_batch(rows, size):
        return {"x": pixels(rows, sides[size])}

    return {f"timm {name}": Architecture(make_model, make_batch, dtype)}


def from_torchvision(name, make, sides=(64, 64, 96), argument="x"):
    def make_model():
        from torchvision import models

        return make(models)

    def make_batch(rows, size):
        return {argument: pixels(rows, sides[size])}

    return {f"torchvision {name}": Architecture(make_model, make_batch, torch.float64)}


def from_diffusers(name, make_batch, **settings):
    def make_model():
        import diffusers

        return getattr(diffusers, name)(**settings)

    return {f"diffusers {name}": Architecture(make_model, make_batch)}


def latents(rows, size, name="sample"):
    side = (8, 8, 16)[size]
    return {name: torch.randn(rows, 4, side, side), "timestep": torch.randint(1000, (rows,))}


def prompted_latents(rows, size):
    mask = tokens(rows, size)["attention_mask"]
    prompt = {"encoder_hidden_states": torch.randn(*mask.shape, 16), "encoder_attention_mask": mask}
    return latents(rows, size) | prompt


def with_peft(method, base, task, **settings):
    def make_model():
        import peft

        config = getattr(peft, f"{method}Config")(task_type=task, **settings)
        return peft.get_peft_model(ARCHITECTURES[base].make_model(), config)

    name = f"peft {'DoRA' if settings.get('use_dora') else method} on {base}"
    return {name: Architecture(make_model, lambda *sizes: ARCHITECTURES[base].make_batch(*sizes))}


masked = functools.partial(from_transformers, "ForMaskedLM", make_batch=text)
causal = functools.partial(from_transformers, "ForCausalLM", make_batch=text)
two_texts = functools.partial(from_transformers, "ForSeq2SeqLM", make_batch=translation)
vision = functools.partial(from_transformers, "ForImageClassification")
PATCHES = {"image_size": 32, "patch_size": 8}
WAVES = {
    "conv_dim": (16, 16),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 4),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
BACKBONE = part("resnet", embedding_size=8, out_features=["stage4"], **STAGES)
UNET = {
    "in_channels": 4,
    "out_channels": 4,
    "block_out_channels": (16, 32),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "attention_head_dim": 4,
}
ON_ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
DOUBLE = torch.float64

GROUPS = [
    *map(masked, ["bert", "roberta", "distilbert", "albert", "electra", "deberta", "deberta-v2"]),
    *map(masked, ["mpnet", "roformer", "convbert", "modernbert"]),
    masked("mobilebert", intra_bottleneck_size=16, true_hidden_size=16),
    masked("longformer", attention_window=4),
    from_transformers("ForQuestionAnswering", "bert", questions),
    from_transformers("ForSequenceClassification", "llama", sentences),
    from_transformers("ForSequenceClassification", "xlnet", sentences),
    *map(causal, ["gpt2", "llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi"]),
    *map(causal, ["phi3", "opt", "bloom", "falcon", "gpt_neox", "olmo2", "cohere", "granite"]),
    *map(causal, ["starcoder2", "stablelm", "mpt", "gpt_bigcode"]),
    *map(causal, ["mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gpt_oss"]),
    causal("mistral", sliding_window=5),
    causal("gptj", rotary_dim=4),
    causal("gpt_neo", attention_types=[[["global", "local"], 1]], window_size=4),
    causal("mamba", state_size=4),
    causal(
        "deepseek_v3",
        first_k_dense_replace=1,
        num_key_value_heads=4,
        n_group=2,
        topk_group=1,
        **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim"], 8),
        v_head_dim=8,
    ),
    *(two_texts(kind, decoder_start_token_id=0) for kind in ["t5", "mt5", "bart", "marian"]),
    two_texts("pegasus"),
    *(vision(kind, fixed_images, **PATCHES) for kind in ["vit", "dinov2"]),
    vision("beit", fixed_images, use_relative_position_bias=True, **PATCHES),
    vision("swin", images, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4),
    vision("convnextv2", images, **STAGES),
    vision("resnet", images, DOUBLE, **STAGES),
    from_transformers(
        "ForSemanticSegmentation",
        "segformer",
        segments,
        DOUBLE,
        num_attention_heads=[1, 2, 2, 4],
        decoder_hidden_size=16,
        **STAGES,
    ),
    from_transformers(
        "ForObjectDetection", "detr", objects, backbone_config=BACKBONE, init_std=0.2, num_queries=6
    ),
    from_transformers("ForCTC", "wav2vec2", sound, **WAVES),
    from_transformers("ForCTC", "hubert", sound, **WAVES),
    from_transformers(
        "ForSpeechSeq2Seq",
        "whisper",
        speech,
        num_mel_bins=8,
        max_source_positions=20,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    ),
    from_transformers(
        "",
        "clip",
        captions,
        text_config=part("clip_text_model"),
        vision_config=part("clip_vision_model", **PATCHES),
    ),
    from_transformers(
        "ForImageTextToText",
        "llava",
        pictured_text,
        text_config=part("llama"),
        vision_config=part("clip_vision_model", image_size=32, patch_size=16),
        image_token_index=VOCABULARY - 1,
    ),
    *(from_timm(name, DOUBLE) for name in ["test_resnet", "test_efficientnet", "test_byobnet"]),
    from_timm("test_nfnet"),
    from_timm("test_convnext"),
    from_timm("test_mambaout"),
    from_timm("mobilenetv3_small_050", DOUBLE),
    from_timm("regnetx_002", DOUBLE),
    from_timm("test_vit", sides=(32,) * 3, img_size=32),
    from_timm("eva02_tiny_patch14_224", sides=(28,) * 3, img_size=28, depth=2),
    from_timm("cait_xxs24_224", sides=(32,) * 3, img_size=32, depth=2),
    from_timm("xcit_nano_12_p16_224", depth=2),
    from_timm("mixer_s32_224", sides=(64,) * 3, img_size=64),
    from_timm("pvt_v2_b0", depths=(1, 1, 1, 1)),
    from_torchvision("squeezenet", lambda models: models.squeezenet1_1(num_classes=CLASSES)),
    from_torchvision("shufflenet", lambda models: models.shufflenet_v2_x0_5(num_classes=CLASSES)),
    from_torchvision(
        "mobilenet_v2", lambda models: models.mobilenet_v2(width_mult=0.25, num_classes=CLASSES)
    ),
    from_torchvision("densenet", lambda models: models.DenseNet(4, (2, 2), 8, num_classes=CLASSES)),
    from_torchvision(
        "vit", lambda models: models.VisionTransformer(32, 8, 2, 2, 16, 32), sides=(32,) * 3
    ),
    from_torchvision(
        "swin",
        lambda models: models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [4, 4], 2, 0, 0, 0),
    ),
    from_diffusers(
        "UNet2DModel",
        latents,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **UNET,
    ),
    from_diffusers(
        "UNet2DConditionModel",
        prompted_latents,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
        **UNET,
    ),
    from_diffusers(
        "AutoencoderKL",
        lambda rows, size: {"sample": pixels(rows, (16, 16, 24)[size])},
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(8, 16),
        norm_num_groups=4,
    ),
    from_diffusers(
        "DiTTransformer2DModel",
        lambda rows, size: (
            latents(rows, size, "hidden_states") | {"class_labels": classes(rows)["labels"]}
        ),
        num_attention_heads=2,
        attention_head_dim=8,
        num_layers=2,
        sample_size=8,
    ),
    with_peft("Lora", "llama CausalLM", "CAUSAL_LM", **ON_ATTENTION),
    with_peft("Lora", "qwen2 CausalLM", "CAUSAL_LM", use_dora=True, **ON_ATTENTION),
    with_peft("IA3", "t5 Seq2SeqLM", "SEQ_2_SEQ_LM"),
    with_peft("PrefixTuning", "gpt2 CausalLM", "CAUSAL_LM", num_virtual_tokens=3),
    with_peft("PromptTuning", "llama CausalLM", "CAUSAL_LM", num_virtual_tokens=3),
    with_peft("LoHa", "llama CausalLM", "CAUSAL_LM", **ON_ATTENTION),
]
ARCHITECTURES = {name: each for group in GROUPS for name, each in group.items()}


def build(name, device):
    """A layer that starts at zero would hide the gradients of all before it, so all are stirred."""
    torch.manual_seed(0)
    model = ARCHITECTURES[name].make_model()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.p = 0.0
        if hasattr(module, "dropout_prob"):
            module.dropout_prob = 0.0
    with torch.no_grad():
        for each in model.parameters():
            each += 0.02 * torch.randn_like(each)
    dtype = ARCHITECTURES[name].dtype
    batches = pytree.tree_map_only(
        torch.Tensor,
        lambda x: x.to(device, dtype if x.is_floating_point() else None),
        [ARCHITECTURES[name].make_batch(*step) for step in STEPS],
    )
    return model.to(device, dtype).train(), batches
