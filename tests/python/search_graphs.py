"""Tiny language models inside BeamSearch and its kin."""

import onnx.parser
from onnx import helper, numpy_helper

from graphs import floats, make_model, normal
from microsoft_graphs import int32

VOCABULARY = 12
TOKENS = {"eos_token_id": 3, "pad_token_id": 0}
PROMPTS = int32([[0, 0, 5, 7], [4, 9, 2, 6], [0, 8, 8, 1]])


def with_weights(text, **weights):
    graph = onnx.parser.parse_graph(text.replace("ms.", "com.microsoft."))
    graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    return graph


def decoder_only():
    text = f"""gpt (int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask,
                    float[2, b, 2, p, 4] past_0)
               => (float[b, s, {VOCABULARY}] logits, float[2, b, 2, t, 4] present_0) {{
        e = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(e, p)
        a, present_0 = ms.Attention<num_heads = 2, unidirectional = 1>(
            x, w, bias, attention_mask, past_0)
        h = Add(a, e) logits = MatMul(h, head)
    }}"""
    weights = {"words": normal(VOCABULARY, 8), "places": normal(16, 8), "w": normal(8, 24) / 3}
    return with_weights(text, **weights, bias=normal(24), head=normal(8, VOCABULARY) / 3)


def search_model(operator, settings, outputs, **attributes):
    """`settings` has the inputs in their order, with None for those that are left out."""
    feed = {name: value for name, value in settings.items() if value is not None}
    model = make_model("", feed, outputs=outputs, shapes="free")
    names = [name if name in feed else "" for name in settings]
    node = helper.make_node(operator, names, outputs.split(), domain="com.microsoft", **attributes)
    model.graph.node.append(node)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 6 if output.name == "y" else 1
    return model, feed


def beam_settings(beams, length_penalty=1, repetition_penalty=1):
    return {
        "prompts": PROMPTS,
        "most": int32([12]),
        "least": int32([6]),
        "beams": int32([beams]),
        "results": int32([min(beams, 2)]),
        "length_penalty": floats([length_penalty]),
        "repetition_penalty": floats([repetition_penalty]),
    }


def whisper(**more):
    """Its encoder takes the first step too."""
    cache = "float[b, 2, {}, 4]".format
    step = """c = ms.MultiHeadAttention<num_heads = 2>(a, {0}_key_cross_0, {0}_value_cross_0)
              h = Add(a, c) logits = MatMul(h, head)"""
    encoder = f"""encoder (float[b, 8, n] encoder_input_ids, int32[b, s] decoder_input_ids)
                  => (float[b, s, {VOCABULARY}] logits, float[b, n, 8] encoder_hidden_states,
                      {cache("s")} present_key_self_0, {cache("s")} present_value_self_0,
                      {cache("n")} present_key_cross_0, {cache("n")} present_value_cross_0) {{
        encoder_hidden_states = Transpose<perm = [0, 2, 1]>(encoder_input_ids)
        heads = Constant<value_ints = [0, 0, 2, 4]>() e = Reshape(encoder_hidden_states, heads)
        present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(e)
        present_value_cross_0 = Tanh(present_key_cross_0)
        x = Gather(words, decoder_input_ids) k = Sin(x)
        a, present_key_self_0, present_value_self_0 = ms.MultiHeadAttention<
            num_heads = 2, unidirectional = 1>(x, k, x)
        {step.format("present")}
    }}"""
    decoder = f"""decoder (int32[b, 1] input_ids,
                           {cache("p")} past_key_self_0, {cache("p")} past_value_self_0,
                           {cache("n")} past_key_cross_0, {cache("n")} past_value_cross_0)
                  => (float[b, 1, {VOCABULARY}] logits, {cache("t")} present_key_self_0,
                      {cache("t")} present_value_self_0) {{
        x = Gather(words, input_ids) k = Sin(x)
        a, present_key_self_0, present_value_self_0 = ms.MultiHeadAttention<num_heads = 2>(
            x, k, x, "", "", "", past_key_self_0, past_value_self_0)
        {step.format("past")}
    }}"""
    weights = {"words": normal(VOCABULARY, 8), "head": normal(8, VOCABULARY) / 2}
    attributes = TOKENS | {"model_type": 2, "decoder_start_token_id": 1}
    attributes |= {"no_timestamps_token_id": 7, "beginning_timestamp_token_id": 8}
    attributes |= {"translate_token_id": 4, "transcribe_token_id": 5, "start_of_lm_token_id": 6}
    attributes |= {
        "encoder": with_weights(encoder, **weights),
        "decoder": with_weights(decoder, **weights),
    }
    settings = beam_settings(3) | {"prompts": normal(3, 8, 5)}
    settings |= dict.fromkeys(["allowed", "allowed_first", "mask"]) | more
    return search_model("WhisperBeamSearch", settings, "y totals", **attributes)
