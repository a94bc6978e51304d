"""Uses one package as its own manual does: run_client.py CLIENT ort|replaced|preloaded FOLDER

It saves what the package gave in FOLDER/<runtime>.npz, with the number of steps that Tenon ran. The
packages are imported late, and each only where it is needed.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tenon
from zoo.model_cache import cached, download

SENTENCES = [
    "A mortise and tenon holds two pieces of timber together.",
    "The film was slow, dull and far too long.",
    "Wonderful!",
]
RATE = 16000
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    for file in (
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        files = download(name, file).parent
    download(name, "onnx/model.onnx")
    model = TextEmbedding(name, specific_model_path=str(files))
    return {"embeddings": np.array(list(model.embed(SENTENCES)))}


def exported(kind, name):
    """By Optimum itself, on whichever runtime comes first."""
    from transformers import AutoTokenizer

    def export(folder):
        kind.from_pretrained(name, export=True).save_pretrained(folder)

    return kind.from_pretrained(
        cached(f"optimum-{Path(name).name}", export)
    ), AutoTokenizer.from_pretrained(name)


def optimum_classifier(folder):
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import pipeline

    model, tokenizer = exported(ORTModelForSequenceClassification, CLASSIFIER)
    results = pipeline("text-classification", model=model, tokenizer=tokenizer)(SENTENCES)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    logits = model(**inputs).logits.numpy()
    model.use_io_binding = True
    bound = model(**inputs).logits.numpy()
    return {"labels": [result["label"] for result in results], "logits": logits, "bound": bound}


def optimum_generation(folder):
    from optimum.onnxruntime import ORTModelForCausalLM

    model, tokenizer = exported(ORTModelForCausalLM, "distilbert/distilgpt2")
    prompt = tokenizer("The carpenter picked up the", return_tensors="pt")
    greedy = model.generate(**prompt, max_new_tokens=24, do_sample=False)
    beams = model.generate(**prompt, max_new_tokens=12, num_beams=3)
    model.use_io_binding = True
    bound = model.generate(**prompt, max_new_tokens=24, do_sample=False)
    return {
        name: tokenizer.decode(ids[0])
        for name, ids in [("greedy", greedy), ("beams", beams), ("bound", bound)]
    }


def optimum_tools(folder):
    """ONNX Runtime's own optimiser and quantiser, as Optimum drives them."""
    from optimum.onnxruntime import (
        AutoQuantizationConfig,
        OptimizationConfig,
        ORTModelForSequenceClassification,
        ORTOptimizer,
        ORTQuantizer,
    )

    kind = ORTModelForSequenceClassification
    model, tokenizer = exported(kind, CLASSIFIER)
    inputs = tokenizer(SENTENCES[1:], padding=True, return_tensors="pt")
    with tempfile.TemporaryDirectory() as fused, tempfile.TemporaryDirectory() as small:
        ORTOptimizer.from_pretrained(model).optimize(
            OptimizationConfig(optimization_level=1), fused
        )
        logits = kind.from_pretrained(fused)(**inputs).logits.numpy()
        ORTQuantizer.from_pretrained(model).quantize(
            AutoQuantizationConfig.avx2(is_static=False), small
        )
        classes = kind.from_pretrained(small)(**inputs).logits.argmax(1).numpy()
    return {"logits": logits, "classes": classes}


def optimum_fusions(folder):
    """At level O3 its fusions start from the file that ONNX Runtime's own optimiser writes."""
    import onnx
    from optimum.onnxruntime import (
        AutoOptimizationConfig,
        ORTModelForFeatureExtraction,
        ORTOptimizer,
    )

    kind = ORTModelForFeatureExtraction
    model, tokenizer = exported(kind, "sentence-transformers/all-MiniLM-L6-v2")
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    with tempfile.TemporaryDirectory() as fused:
        ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O3(), fused)
        nodes = onnx.load(next(Path(fused).glob("*.onnx"))).graph.node
        states = kind.from_pretrained(fused)(**inputs).last_hidden_state.numpy()
    return {"operators": sorted(node.op_type for node in nodes), "states": states}


def voice_files():
    from zoo.speech import PIPER, PIPER_VOICE

    return download(PIPER, PIPER_VOICE), download(PIPER, PIPER_VOICE + ".json")


def speak():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*voice_files())
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return next(iter(voice.synthesize(SENTENCES[0], without_noise)))


def piper(folder):
    return {"sound": speak().audio_float_array}


def recording(folder):
    """Speech between two seconds of silence. The first runtime makes it for both."""
    path = folder / "recording.npy"
    if not path.exists():
        from scipy.signal import resample_poly

        spoken = speak()
        sound = resample_poly(spoken.audio_float_array, RATE, spoken.sample_rate)
        np.save(path, np.pad(sound, RATE).astype(np.float32))
    return np.load(path)


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    sound = torch.from_numpy(recording(folder))
    spans = get_speech_timestamps(sound, model)
    return {
        "spans": [(span["start"], span["end"]) for span in spans],
        "chances": model.audio_forward(sound, RATE).numpy(),
        "chances_at_8_khz": model.audio_forward(sound[::2], RATE // 2).numpy(),
    }


def magika(folder):
    from magika import Magika

    root = Path(__file__).parents[3]
    paths = [
        root / name
        for name in ("README.md", "pyproject.toml", "src/base/error.cpp", "bench/cpu/inference.py")
    ]
    results = Magika().identify_paths(paths)
    return {
        "labels": [str(each.output.label) for each in results],
        "scores": [each.score for each in results],
    }


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (640, 200), "white")
    lines = "Measure twice\nCut once in 2026"
    ImageDraw.Draw(image).text((30, 30), lines, "black", ImageFont.load_default(48), spacing=24)
    result = RapidOCR()(np.asarray(image))
    return {"lines": result.txts, "boxes": result.boxes, "scores": result.scores}


def extensions(folder):
    import onnx
    import onnxruntime
    from onnxruntime_extensions import gen_processing_models, get_library_path
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased", use_fast=False)
    model, _ = gen_processing_models(tokenizer, pre_kwargs={})
    model.ir_version = onnx.IR_VERSION_2024_3_25
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(get_library_path())
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ids = session.run(None, {"text": SENTENCES[:1]})[0]
    return {"ids": ids, "expected": tokenizer(SENTENCES[0]).input_ids}


def sherpa_vad(folder):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = str(
        Path(find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    )
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=30)
    sound = recording(folder)
    for start in range(0, sound.size - 512, 512):
        detector.accept_waveform(sound[start : start + 512])
    detector.flush()
    return {"span": [detector.front.start, len(detector.front.samples)]}


def prepare_voice(folder):
    """sherpa-onnx reads a Piper voice's settings from the model's metadata."""
    import onnx

    model_file, config_file = voice_files()
    config = json.loads(config_file.read_text(encoding="utf-8"))
    tokens = (f"{symbol} {ids[0]}\n" for symbol, ids in config["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text("".join(tokens), encoding="utf-8")
    model = onnx.load(model_file)
    settings = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "has_espeak": "1",
        "n_speakers": "1",
    }
    settings |= {
        "voice": config["espeak"]["voice"],
        "sample_rate": str(config["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(model, settings)
    onnx.save(model, folder / "voice.onnx")


def sherpa_speech(folder):
    import sherpa_onnx

    from zoo.speech import PHONEMES

    voice = cached("sherpa-piper-voice", prepare_voice)
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(voice / "voice.onnx"),
        tokens=str(voice / "tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    speaker = sherpa_onnx.OfflineTts(
        sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits))
    )
    text, phonemes = list(PHONEMES.items())[-1]
    settings = sherpa_onnx.GenerationConfig()
    settings.phoneme_codepoints = [list(map(ord, phonemes))]
    return {"sound": np.float32(speaker.generate(text, settings).samples)}


def build_for_genai(folder):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    for file in (
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        files = download(name, file).parent
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu"]
    options = [
        "-i",
        files,
        "-o",
        folder,
        "-c",
        folder / "scratch",
        "--extra_options",
        "hf_token=false",
    ]
    # The builder needs a newer transformers than Optimum allows, and that lies beside NumPy.
    subprocess.check_call(
        [*builder, *options], env=os.environ | {"PYTHONPATH": str(Path(np.__file__).parents[1])}
    )


def genai(folder):
    import onnxruntime_genai as og

    model = og.Model(str(cached("genai-smollm2", build_for_genai)))
    tokenizer = og.Tokenizer(model)
    settings = og.GeneratorParams(model)
    settings.set_search_options(max_length=32, do_sample=False)
    generator = og.Generator(model, settings)
    generator.append_tokens(tokenizer.encode("The capital of France is"))
    logits = np.array(generator.get_logits())
    while not generator.is_done():
        generator.generate_next_token()
    return {"text": tokenizer.decode(generator.get_sequence(0)), "logits": logits}


def main(client, runtime, folder):
    if runtime == "replaced":
        tenon.replace_onnxruntime()
    results = globals()[client](Path(folder))
    np.savez(Path(folder, f"{runtime}.npz"), steps=sum(tenon.steps_run()), **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
