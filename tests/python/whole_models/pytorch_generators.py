"""The PyTorch models that generate with a key/value cache. Each function gives a Subject."""

import functools

import numpy as np
import torch
import transformers

from generation import continue_text, translate
from pytorch_export import Subject
from zoo.models import SENTENCES
from zoo.speech import spoken_sentences
from zoo.torch_graph import Graph, as_cache, as_tensors

TOKEN_AXES = {0: "batch", 1: "length"}
SOURCE_AXES = {0: "batch", 1: "source"}
# An exporter takes sizes of 0 and 1 for constants, and may take equal sizes for one.
BATCH, LENGTH, PAST = 2, 3, 5


def decoder_graph(model, call, cache_shape, example, axes):
    """Its inputs are the tokens, those of `example`, and the cache."""
    tensors, heads, head_size = cache_shape
    names = [f"past_{index}" for index in range(tensors)]
    past = dict.fromkeys(names, np.zeros((BATCH, heads, PAST, head_size), np.float32))
    example = {"input_ids": np.ones((BATCH, LENGTH), np.int64), **example, **past}
    axes = {"input_ids": TOKEN_AXES, **axes, **{name: {0: "batch", 2: "past"} for name in names}}
    return Graph(model, call, example, axes)


def language_model(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    head_size = config.hidden_size // config.num_attention_heads
    cache_shape = np.array([2 * config.num_hidden_layers, heads, head_size])

    def step(model, input_ids, attention_mask, position_ids, *past):
        result = model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=as_cache(past),
        )
        return result.logits, *as_tensors(result.cache)

    mask = np.ones((BATCH, PAST + LENGTH), np.int64)
    mask[1, 0] = 0
    example = {"attention_mask": mask, "position_ids": mask.cumsum(axis=1)[:, PAST:] - 1}
    axes = {"attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKEN_AXES}
    decoder = decoder_graph(model, step, cache_shape, example, axes)

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batches = [[SENTENCES[0] + " Then"], ["The capital of France is", SENTENCES[4], "Once"]]
    feeds = [
        {**tokenizer(batch, padding=True, return_tensors="np"), "cache_shape": cache_shape}
        for batch in batches
    ]
    return Subject({"decoder": decoder}, feeds, functools.partial(continue_text, decoder.compute))


def gpt2():
    return language_model("openai-community/gpt2")


def smollm2():
    return language_model("HuggingFaceTB/SmolLM2-135M-Instruct")


def encode(model, *inputs):
    return (model.get_encoder()(*inputs).last_hidden_state,)


def decode(model, input_ids, encoded, *past, **options):
    """Only self-attention is cached, so that one graph serves the first step and the rest."""
    cache = transformers.EncoderDecoderCache(as_cache(past), transformers.DynamicCache())
    result = model(
        decoder_input_ids=input_ids,
        encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded),
        cache=cache,
        use_cache=True,
        **options,
    )
    return result.logits, *as_tensors(cache.self_attention_cache)


def translator(encoder, decoder, cache_shape, prompt, sources):
    feeds = []
    for source in sources:
        batch = len(next(iter(source.values())))
        feeds.append({**source, "prompt": np.array([prompt] * batch), "cache_shape": cache_shape})
    compute = functools.partial(translate, encoder.compute, decoder.compute)
    return Subject({"encoder": encoder, "decoder": decoder}, feeds, compute)


def t5_small():
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    config = model.config
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [f"translate English to German: {sentence}" for sentence in SENTENCES]
    batches = [texts[4:6], texts[2:3]]
    sources = [dict(tokenizer(batch, padding=True, return_tensors="np")) for batch in batches]
    encoder = Graph(model, encode, sources[0], dict.fromkeys(sources[0], SOURCE_AXES))

    def step(model, input_ids, encoded, attention_mask, *past):
        return decode(model, input_ids, encoded, *past, attention_mask=attention_mask)

    cache_shape = np.array([2 * config.num_decoder_layers, config.num_heads, config.d_kv])
    (encoded,) = encoder.compute(sources[0])
    example = {"encoded": encoded, "attention_mask": sources[0]["attention_mask"]}
    decoder = decoder_graph(model, step, cache_shape, example, dict.fromkeys(example, SOURCE_AXES))
    return translator(encoder, decoder, cache_shape, [config.decoder_start_token_id], sources)


def whisper_tiny():
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    config = model.config
    processor = transformers.AutoProcessor.from_pretrained(name)
    rate = processor.feature_extractor.sampling_rate
    sounds = spoken_sentences(rate)
    batches = [sounds[:2], sounds[2:]]
    sources = [dict(processor(batch, sampling_rate=rate, return_tensors="np")) for batch in batches]
    encoder = Graph(model, encode, sources[0], {"input_features": {0: "batch"}})

    heads = config.decoder_attention_heads
    cache_shape = np.array([2 * config.decoder_layers, heads, config.d_model // heads])
    encoded = np.zeros((BATCH, config.max_source_positions, config.d_model), np.float32)
    axes = {"encoded": {0: "batch"}}
    decoder = decoder_graph(model, decode, cache_shape, {"encoded": encoded}, axes)
    task = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(task)
    return translator(encoder, decoder, cache_shape, prompt, sources)
