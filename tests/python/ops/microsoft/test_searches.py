"""BeamSearch and its kin, around tiny language models, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

from graphs import assert_close, floats, load, normal
from microsoft_graphs import int32
from search_graphs import (
    PROMPTS,
    TOKENS,
    VOCABULARY,
    beam_settings,
    decoder_only,
    search_model,
    whisper,
    with_weights,
)


def compare(model, feed, device):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    found = load(model, device).run(None, feed)
    for mine, other in zip(found, expected, strict=True):
        assert_close(mine, other)


@pytest.mark.parametrize("beams", [1, 2, 4])
@pytest.mark.parametrize("penalties", [(1, 1), (2, 1.3), (0.2, 1)])
@pytest.mark.parametrize("options", [{}, {"early_stopping": 1}, {"no_repeat_ngram_size": 2}])
def test_beam_search(beams, penalties, options, device):
    attributes = TOKENS | options | {"decoder": decoder_only()}
    compare(
        *search_model("BeamSearch", beam_settings(beams, *penalties), "y totals", **attributes),
        device,
    )


@pytest.mark.parametrize("operator", ["GreedySearch", "BeamSearch"])
def test_the_masks(operator, device):
    settings = beam_settings(2)
    if operator == "GreedySearch":
        settings = {
            name: settings[name] for name in ("prompts", "most", "least", "repetition_penalty")
        }
    settings["allowed"] = int32(np.arange(VOCABULARY) % 5 != 4)
    settings["allowed_first"] = int32(normal(3, VOCABULARY) > -0.3)
    settings["mask"] = int32(PROMPTS != 0)
    compare(*search_model(operator, settings, "y", decoder=decoder_only(), **TOKENS), device)


@pytest.mark.parametrize("top_p", [0.0, 0.7])
def test_sampling_from_a_seed(top_p, device):
    settings = {
        "prompts": PROMPTS,
        "most": int32([12]),
        "least": int32([1]),
        "penalty": floats([1.1]),
    }
    settings |= dict.fromkeys(["allowed", "allowed_first", "mask", "present"]) | {
        "seed": int32([5])
    }
    attributes = TOKENS | {
        "decoder": decoder_only(),
        "temperature": 0.8,
        "top_p": top_p,
        "min_tokens_to_keep": 2,
    }
    compare(*search_model("Sampling", settings, "y", **attributes), device)


def test_an_encoder_and_a_decoder(device):
    cache = "float[b, 2, {}, 4]".format
    encoder = f"""encoder (int32[b, n] encoder_input_ids, int32[b, n] encoder_attention_mask)
                  => ({cache("n")} present_key_cross_0, {cache("n")} present_value_cross_0) {{
        e = Gather(keys, encoder_input_ids) present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(e)
        present_value_cross_0 = Tanh(present_key_cross_0)
    }}"""
    decoder = f"""decoder (int32[b, 1] input_ids, int32[b, n] encoder_attention_mask,
                           {cache("p")} past_key_self_0, {cache("p")} past_value_self_0,
                           {cache("n")} past_key_cross_0, {cache("n")} past_value_cross_0)
                  => (float[b, 1, {VOCABULARY}] logits, {cache("t")} present_key_self_0,
                      {cache("t")} present_value_self_0) {{
        x = Gather(words, input_ids) k = Sin(x)
        a, present_key_self_0, present_value_self_0 = ms.MultiHeadAttention<num_heads = 2>(
            x, k, x, "", "", "", past_key_self_0, past_value_self_0)
        c = ms.MultiHeadAttention<num_heads = 2>(
            a, past_key_cross_0, past_value_cross_0, "", encoder_attention_mask)
        h = Add(a, c) logits = MatMul(h, head)
    }}"""
    attributes = TOKENS | {"model_type": 1, "decoder_start_token_id": 1}
    attributes["encoder"] = with_weights(encoder, keys=normal(VOCABULARY, 2, 4))
    attributes["decoder"] = with_weights(
        decoder, words=normal(VOCABULARY, 8), head=normal(8, VOCABULARY)
    )
    compare(*search_model("BeamSearch", beam_settings(3), "y totals", **attributes), device)


@pytest.mark.parametrize("orders_timestamps", [0, 1])
@pytest.mark.parametrize("starts", [None, [[1, 2, 5]] * 3])
def test_whisper(starts, orders_timestamps, device):
    compare(*whisper(starts=starts and int32(starts), rules=int32([orders_timestamps])), device)
