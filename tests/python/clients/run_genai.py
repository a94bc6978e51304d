"""Generates with unmodified onnxruntime-genai: run_genai.py generator|engine MODEL RESULT [ADAPTER]

`python -m tenon` runs it on Tenon. RESULT gets the tokens, and the number of steps that Tenon ran.
"""

import sys

import numpy as np
import onnxruntime_genai as og

import tenon

PROMPTS = [np.arange(5, 5 + 17 * length, 17, dtype=np.int32) for length in (11, 3, 6)]
LENGTH = 28


def generator(model, adapter=None):
    settings = og.GeneratorParams(model)
    settings.set_search_options(max_length=LENGTH, min_length=LENGTH, do_sample=False)
    state = og.Generator(model, settings)
    if adapter:
        adapters = og.Adapters(model)
        adapters.load(adapter, "own")
        state.set_active_adapter(adapters, "own")
    state.append_tokens(PROMPTS[0])
    logits = np.array(state.get_logits())
    while not state.is_done():
        state.generate_next_token()
    return {"tokens": np.array(state.get_sequence(0)), "logits": logits}


def engine(model):
    """The requests arrive one step apart."""
    batcher = og.Engine(model)
    buffer = batcher.create_event_buffer(8)
    requests, rows = [], [list(prompt) for prompt in PROMPTS]
    while len(requests) < len(PROMPTS) or batcher.has_pending_requests():
        if len(requests) < len(PROMPTS):
            prompt = PROMPTS[len(requests)]
            requests.append(batcher.create_request())
            turn = og.TurnOptions(requests[-1])
            turn.set_do_sample(False)
            turn.set_min_generated_tokens(LENGTH - len(prompt))
            turn.set_max_generated_tokens(LENGTH - len(prompt))
            requests[-1].begin_turn(prompt, turn)
        for event in batcher.run(buffer):
            if event.token is not None:
                rows[requests.index(event.request)].append(event.token)
    return {"tokens": np.array(rows)}


if __name__ == "__main__":
    way, folder, result, *rest = sys.argv[1:]
    results = globals()[way](og.Model(folder), *rest)
    np.savez(result, steps=sum(tenon.steps_run()), **results)
