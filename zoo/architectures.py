"""Sixty-three architectures with seeded weights, each exported on first use.

A third of them are held out: nothing is profiled or tuned on those, so they show what carries over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import timm
import torch
import torchvision
import transformers

from zoo import seeded
from zoo.model_cache import cached
from zoo.models import Feed, image_feed, with_seeded_vectors
from zoo.torch_graph import Graph
from zoo.yolo import Yolo


@dataclass(frozen=True)
class Architecture:
    name: str
    make: Callable[[], Any]
    feed: Callable[[], Feed]
    #: Gives the model's main result, for the inputs in the feed's order.
    call: Callable[..., Any] = lambda model, *inputs: model(*inputs)

    def seeded(self) -> Any:
        torch.manual_seed(0)
        # A batch norm needs several samples that differ.
        inputs = self.samples(3)
        model = with_seeded_vectors(self.make(), lambda model: self.call(model, *inputs))
        for name, buffer in model.named_buffers():
            # So few samples can leave a variance near 0, which would amplify rounding.
            if name.endswith("running_var"):
                buffer.clamp_(min=0.01)
        return model

    def samples(self, count: int) -> list[Any]:
        """A batch of each input: its sample, and two rearrangements of that, in turn."""
        firsts = map(torch.from_numpy, self.feed().values())
        threes = [torch.cat([x, x.flip(1), x.flip(-1).roll(1, 1)]) for x in firsts]
        return [each[torch.arange(count) % 3] for each in threes]

    def graph(self, model: Any, inputs: list[Any]) -> Graph:
        """With a free batch."""
        example = {name: x.numpy() for name, x in zip(self.feed(), inputs, strict=True)}
        axes = {name: {0: "batch"} for name in example}
        return Graph(model, lambda *given: (self.call(*given),), example, axes)

    def file(self) -> Path:
        def fill(folder: Path) -> None:
            self.graph(self.seeded(), self.samples(1)).export("torchscript", folder / "model.onnx")

        return cached(f"architecture-{self.name}-torch{torch.__version__}", fill) / "model.onnx"


def _picture(size: int = 224) -> Feed:
    image = torch.from_numpy(image_feed(1)["image"])
    return {"image": torch.nn.functional.interpolate(image, size, mode="bilinear").numpy()}


def _noise(name: str, *shape: int) -> Feed:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def _text() -> Feed:
    ids = seeded.token_ids(1, 128)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _timm(name: str, size: int = 224) -> Architecture:
    return Architecture(name, partial(timm.create_model, name), partial(_picture, size))


def _torchvision(name: str, feed: Callable[[], Feed] = _picture) -> Architecture:
    return Architecture(name, partial(torchvision.models.get_model, name), feed)


def _segmenter(name: str) -> Architecture:
    make = partial(torchvision.models.get_model, name, weights_backbone=None)
    return Architecture(name, make, partial(_picture, 256), lambda model, x: model(x)["out"])


def _transformer(kind: str, feed: Callable[[], Feed] = _text, **sizes: Any) -> Architecture:
    def make() -> Any:
        config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
        model = transformers.AutoModel.from_config(config)
        return model.get_encoder() if kind == "t5" else model

    names: list[str] = []

    def call(model: Any, *inputs: Any) -> Any:
        # Found once, so that a compiler does not trace the making of the feed.
        if not names:
            names.extend(name.replace("image", "pixel_values") for name in feed())
        return model(**dict(zip(names, inputs, strict=True)))[0]

    return Architecture(kind, make, feed, call)


def _unet() -> Any:
    return diffusers.UNet2DModel(block_out_channels=(32, 64, 128, 128))


def _autoencoder() -> Any:
    return diffusers.AutoencoderKL(
        up_block_types=["UpDecoderBlock2D"] * 3,
        down_block_types=["DownEncoderBlock2D"] * 3,
        block_out_channels=(64, 128, 128),
    )


#: For a kind whose default is too large: four layers of the width of a small one.
_SMALL: dict[str, Any] = {
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "vocab_size": 32000,
    "pad_token_id": 0,
}
_GROUPED: dict[str, Any] = _SMALL | {"num_key_value_heads": 2, "head_dim": 64}
_SOUND = partial(_noise, "input_values", 1, 16000)
_CLIP = partial(_noise, "clip", 1, 3, 4, 64, 64)

YOLO = Architecture("yolo", Yolo, partial(_picture, 640))

ALL = [
    *map(_timm, ["mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv4_conv_small"]),
    *map(_timm, ["efficientnet_b0", "tf_efficientnetv2_b0", "tf_efficientnet_lite0"]),
    *map(_timm, ["ghostnet_100", "regnety_008", "mnasnet_100"]),
    *map(_timm, ["resnet18", "resnext26ts", "seresnet18"]),
    *map(_timm, ["densenet121", "mixnet_s", "dla34"]),
    *map(_timm, ["convnextv2_atto", "hrnet_w18_small", "rexnet_100"]),
    *map(_timm, ["swin_tiny_patch4_window7_224", "deit_tiny_patch16_224", "pvt_v2_b0"]),
    *map(_timm, ["poolformer_s12", "levit_128s", "efficientformerv2_s0"]),
    *map(_timm, ["efficientvit_b0", "mixer_s16_224", "xcit_nano_12_p16_224"]),
    _timm("mobilevit_xs", 256),
    _timm("inception_v3", 299),
    _timm("edgenext_xx_small", 256),
    _torchvision("shufflenet_v2_x1_0"),
    _torchvision("squeezenet1_1"),
    _torchvision("alexnet"),
    _torchvision("r3d_18", _CLIP),
    _segmenter("lraspp_mobilenet_v3_large"),
    _segmenter("deeplabv3_mobilenet_v3_large"),
    YOLO,
    _transformer("distilbert"),
    _transformer("electra"),
    _transformer("deberta-v2", **_SMALL, relative_attention=True, pos_att_type=["p2c", "c2p"]),
    _transformer("mobilebert"),
    _transformer("mpnet", **_SMALL),
    _transformer("t5"),
    _transformer("modernbert", **_SMALL),
    _transformer("albert", **_SMALL),
    _transformer("llama", **_GROUPED),
    _transformer("gpt_neox", **_SMALL),
    _transformer("qwen3", **_GROUPED),
    _transformer("gemma2", **_GROUPED),
    _transformer("convbert", **_SMALL),
    _transformer("phi", **_SMALL),
    _transformer("bloom", hidden_size=512, n_layer=4, vocab_size=32000),
    _transformer("squeezebert", **_SMALL, embedding_size=512),
    _transformer("roformer", **_SMALL),
    _transformer("hubert", _SOUND, **_SMALL, mask_time_prob=0, layerdrop=0),
    _transformer("segformer", partial(_picture, 256)),
    _transformer("wavlm", _SOUND, **_SMALL, mask_time_prob=0, layerdrop=0),
    _transformer("dinov2", partial(_picture, 224), **_SMALL),
    _transformer("wav2vec2-conformer", _SOUND, **_SMALL, mask_time_prob=0, layerdrop=0),
    _transformer("beit", partial(_picture, 224), **_SMALL, use_relative_position_bias=True),
    Architecture(
        "unet", _unet, partial(_picture, 64), lambda model, x: model(x, x.new_full((1,), 10))[0]
    ),
    Architecture(
        "tiny-autoencoder",
        diffusers.AutoencoderTiny,
        partial(_noise, "latents", 1, 4, 16, 16),
        lambda model, x: model.decode(x)[0],
    ),
    Architecture(
        "autoencoder",
        _autoencoder,
        partial(_noise, "latents", 1, 4, 16, 16),
        lambda model, x: model.decode(x)[0],
    ),
]

HELD_OUT = ALL[2::3]
STUDIED = [each for each in ALL if each not in HELD_OUT]
