"""Generates through Optimum for each line of input: generation_worker.py ort|tenon MODEL THREADS

Each answer is a line of JSON: the tokens, and the seconds in all, in the encoder and the decoder.
"""

import contextlib
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import transformers

import tenon
from zoo.model_cache import cached

NEW_TOKENS = 64
TEXT = (
    "summarize: A mortise and tenon joint connects two pieces of wood, most often at right angles. "
    "The end of one piece is cut down to a tongue, which fits into a hole in the other. The joint "
    "may then be glued, pinned or wedged, and has been used for thousands of years."
)


def load(name: str, threads: int) -> tuple[Any, Any]:
    """The model, and its inputs. These packages must come after the choice of a runtime."""
    import onnxruntime
    import optimum.onnxruntime as optimum
    import torch

    from zoo.speech import spoken_sentences

    torch.set_num_threads(1)
    config = transformers.AutoConfig.from_pretrained(name)
    if config.model_type == "whisper":
        kind = optimum.ORTModelForSpeechSeq2Seq
        extract = transformers.AutoFeatureExtractor.from_pretrained(name)
        inputs = extract(spoken_sentences(16000)[-1], sampling_rate=16000, return_tensors="pt")
        inputs["language"] = "en"
    else:
        is_paired = config.is_encoder_decoder
        kind = optimum.ORTModelForSeq2SeqLM if is_paired else optimum.ORTModelForCausalLM
        inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    folder = cached(
        f"optimum-{Path(name).name}",
        lambda folder: kind.from_pretrained(name, export=True).save_pretrained(folder),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return kind.from_pretrained(folder, session_options=options), inputs


def count_time(session: Any, seconds: dict[str, float], part: str) -> None:
    run = session.run

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        outputs = run(*arguments)
        seconds[part] += time.perf_counter() - start
        return outputs

    session.run = timed


def main(runtime: str, name: str, threads: str) -> None:
    if runtime == "tenon":
        tenon.replace_onnxruntime()
    transformers.logging.set_verbosity_error()
    with contextlib.redirect_stdout(sys.stderr):
        model, inputs = load(name, int(threads))
    seconds: dict[str, float] = defaultdict(float)
    for part in getattr(model, "parts", [model]):
        is_encoder = part is getattr(model, "encoder", None)
        count_time(part.session, seconds, "encoder" if is_encoder else "decoder")
    for _ in sys.stdin:
        seconds.update(encoder=0, decoder=0)
        start = time.perf_counter()
        tokens = model.generate(
            **inputs, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False
        )
        seconds["whole"] = time.perf_counter() - start
        print(json.dumps({"tokens": tokens.tolist(), **seconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
