"""The published Piper and Kokoro files, against ONNX Runtime."""

import functools
import json

import numpy as np
import onnx
import onnx.parser
import pytest

from graphs import floats
from ort_reference import cut_model, cut_runs, ort_runs, recorded
from recordings import assert_reproduces
from runtimes import in_ort, in_tenon
from zoo.model_cache import download
from zoo.speech import PHONEMES, PIPER, PIPER_VOICE, piper_feed

pytestmark = pytest.mark.models

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
#: The pitch, the phases of its harmonics, and the spectrum of their sum.
KOKORO_CUTS = [
    "/decoder/decoder/generator/f0_upsamp/Resize_output_0",
    "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0",
    "/decoder/decoder/generator/STFT_output_0",
]


def test_piper_without_noise(device):
    file = download(PIPER, PIPER_VOICE)
    runs = recorded("piper", lambda: ort_runs(file, map(piper_feed, PHONEMES.values())))
    assert_reproduces(in_tenon(device, file), runs, "Piper, no noise")


def test_piper_on_longer_texts(device):
    """Its error grows with the length, so these are where a less exact kernel shows."""
    file = download(PIPER, PIPER_VOICE)
    first, second, third = PHONEMES.values()
    texts = [f"{third} {first}", f"{second} {third}", f"{first} {second} {third}"]
    runs = recorded("piper-long", lambda: ort_runs(file, map(piper_feed, texts)))
    assert_reproduces(in_tenon(device, file), runs, "Piper, longer texts")


def with_draws_as_input(file):
    """The model with each RandomNormalLike replaced by a corner of the new input "draws"."""
    model = onnx.load(file)
    nodes = []
    for node in model.graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        name = f"draw_{len(nodes)}"
        body = f"""{name}_starts = Constant <value = int64[3] {{0, 0, 0}}> ()
                   {name}_ends = Shape ("{node.input[0]}")
                   "{node.output[0]}" = Slice (draws, {name}_starts, {name}_ends)"""
        nodes += onnx.parser.parse_graph(f"corner () => () {{ {body} }}").node
    inputs = [*model.graph.input, *onnx.parser.parse_graph("g (float[1,c,t] draws) => () {}").input]
    graph = onnx.helper.make_graph(
        nodes, "piper", inputs, model.graph.output, model.graph.initializer
    )
    model.graph.CopyFrom(graph)
    return model


def test_piper_with_the_same_noise(device):
    model = with_draws_as_input(download(PIPER, PIPER_VOICE))
    draws = {"draws": np.random.default_rng(0).standard_normal((1, 192, 500), np.float32)}
    feeds = [piper_feed(phonemes, 0.667, 0.8) | draws for phonemes in PHONEMES.values()]
    runs = recorded("piper-noise", lambda: ort_runs(model, feeds))
    assert_reproduces(in_tenon(device, model), runs, "Piper, the same noise")


def test_piper_with_its_own_noise(device):
    """Each run is different, and as loud as any other reading of the sentence."""
    speak = in_tenon(device, download(PIPER, PIPER_VOICE))
    phonemes = PHONEMES["water boils at a lower temperature"]
    (plain,) = speak(piper_feed(phonemes))
    first, second = (speak(piper_feed(phonemes, noise=0.667))[0] for _ in range(2))
    assert first.shape == second.shape == plain.shape
    assert not np.array_equal(first, second)
    assert 0.5 < first.std() / plain.std() < 2


def kokoro_runs(file):
    """The voices are seeded vectors, not the published ones, so the sound is not good speech."""
    tokenizer = json.loads(download(KOKORO, "tokenizer.json").read_text(encoding="utf-8"))
    numbers = tokenizer["model"]["vocab"]
    generator = np.random.default_rng(0)
    feeds = [
        {
            "input_ids": np.array([[numbers[symbol] for symbol in f"${PHONEMES[text]}$"]]),
            "style": 0.02 * generator.standard_normal((1, 256), np.float32),
            "speed": floats([speed]),
        }
        for text, speed in [("rain is expected", 1.3), ("she sold the bicycle", 1)]
    ]
    return recorded("kokoro", lambda: cut_runs(file, KOKORO_CUTS, feeds))


def test_kokoro_in_pieces(device):
    """This file draws no random numbers, but its sound depends on rounding errors.

    It takes sines of phases in the thousands, and then the angles of spectral bins that
    are zero but for rounding. ONNX Runtime with and without its rewrites differs by 30% or more.
    """
    file = download(KOKORO, "onnx/model.onnx")
    assert_reproduces(
        in_tenon(device, cut_model(file, KOKORO_CUTS)), kokoro_runs(file), "Kokoro, in pieces"
    )


def test_kokoro_whole(device):
    """The other way round: Tenon runs the file uncut, and its values feed ONNX Runtime's pieces."""
    file = download(KOKORO, "onnx/model.onnx")
    feeds = [
        {name: feed[name] for name in ("input_ids", "style", "speed")}
        for feed, _ in kokoro_runs(file)
    ]
    runs = cut_runs(file, KOKORO_CUTS, feeds, functools.partial(in_tenon, device))
    assert_reproduces(in_ort(cut_model(file, KOKORO_CUTS)), runs, "Kokoro, whole")
    speak = in_tenon(device, file)
    for feed, (_, outputs) in zip(feeds, runs, strict=True):
        np.testing.assert_array_equal(speak(feed)[0], outputs[0])
