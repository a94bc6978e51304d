"""The PyTorch models that answer in one run. Each function gives a Subject."""

import numpy as np
import transformers
from skimage import data

from pytorch_export import Subject
from zoo.models import SENTENCES, image_feed, seeded_model
from zoo.speech import spoken_sentences
from zoo.torch_graph import Graph

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def single_graph(model, call, axes, feeds):
    """The first feed is the exporter's example, so none of its free axes may have size 1."""
    graph = Graph(model, call, feeds[0], axes)
    return Subject({"model": graph}, feeds, graph.compute)


def logits(model, *inputs):
    return (model(*inputs).logits,)


def cropped_images(*shapes):
    return [
        {"image": image_feed(batch)["image"][:, :, :height, :width].copy()}
        for batch, height, width in shapes
    ]


def seeded_classifier(architecture):
    model = seeded_model(architecture)
    feeds = cropped_images((2, 224, 224), (1, 224, 224), (3, 161, 203))
    return single_graph(model, lambda model, image: (model(image),), {"image": IMAGE_AXES}, feeds)


def mobilenet_v3():
    return seeded_classifier("mobilenetv3_large_100")


def convnext_tiny():
    return seeded_classifier("convnext_tiny")


def vit_base():
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    return single_graph(model, logits, {"image": {0: "batch"}}, [image_feed(2), image_feed(1)])


def detr():
    name = "facebook/detr-resnet-50"
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def feed(side, *photographs):
        size = {"shortest_edge": side, "longest_edge": 2 * side}
        batch = processor([*photographs], size=size, return_tensors="pt")
        return {name: batch[name].numpy() for name in ("pixel_values", "pixel_mask")}

    def detect(model, pixel_values, pixel_mask):
        found = model(pixel_values, pixel_mask)
        return found.logits, found.pred_boxes

    axes = {"pixel_values": IMAGE_AXES, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    # The first two photographs differ in shape, so one is padded and masked.
    feeds = [feed(256, data.chelsea(), data.astronaut()), feed(333, data.coffee())]
    return single_graph(model, detect, axes, feeds)


def roberta():
    name = "FacebookAI/roberta-base"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [SENTENCES[:3], ["The capital of France is <mask>."], [" ".join(SENTENCES)]]
    feeds = [dict(tokenizer(batch, padding=True, return_tensors="np")) for batch in batches]
    axes = {name: {0: "batch", 1: "length"} for name in feeds[0]}
    model = transformers.AutoModelForMaskedLM.from_pretrained(name)
    return single_graph(model, logits, axes, feeds)


def wav2vec2():
    name = "facebook/wav2vec2-base-960h"
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    rate = extractor.sampling_rate
    sounds = spoken_sentences(rate)
    feeds = [
        {"sound": np.stack(extractor(batch, sampling_rate=rate, padding=True).input_values)}
        for batch in (sounds[:2], sounds[2:])
    ]
    model = transformers.AutoModelForCTC.from_pretrained(name)
    return single_graph(model, logits, {"sound": {0: "batch", 1: "samples"}}, feeds)
