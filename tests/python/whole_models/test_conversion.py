"""Real models keep their accuracy when they are converted. Every file runs in Tenon."""

import zlib

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from test_pytorch_models import prepare
from zoo.model_cache import cached, download

pytestmark = pytest.mark.models

INPUTS = 200
PEER = f"ort{onnxruntime.__version__}"


def convert(original, folder, **options):
    file = folder / "model.onnx"
    tenon.convert(original, file, **options)
    onnx.checker.check_model(file, full_check=True)
    return file


def paragraphs():
    """The prose of Python's language reference."""
    from pydoc_data.topics import topics

    pieces = (" ".join(piece.split()) for text in topics.values() for piece in text.split("\n\n"))
    prose = [piece for piece in dict.fromkeys(pieces) if len(piece) > 200 and piece[0].isupper()]
    return prose[:: len(prose) // INPUTS][:INPUTS]


def crops(count, seed):
    """Of scikit-image's colour photographs, prepared as for ImageNet."""
    from skimage import data, transform

    generator = np.random.default_rng(seed)
    photographs = [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]
    images = []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = generator.integers(150, min(photograph.shape[:2]))
        top, left = (generator.integers(size - side) for size in photograph.shape[:2])
        image = transform.resize(photograph[top : top + side, left : left + side], (224, 224))
        images.append((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    return np.ascontiguousarray(np.transpose(images, (0, 3, 1, 2)), np.float32)


def remembered(name, compute):
    folder = cached(name, lambda folder: np.save(folder / "array.npy", compute(folder)))
    return np.load(folder / "array.npy")


def divergence(exact, logits):
    """The mean KL divergence of the rows' softmaxes."""
    p, q = (x - np.logaddexp.reduce(x, 1, np.float64, keepdims=True) for x in (exact, logits))
    return (np.exp(p) * (p - q)).sum(1).mean()


def assert_as_accurate(name, exact, own, peer):
    ours, theirs = divergence(exact, own), divergence(exact, peer)
    print(f"\n{name}: KL divergence {ours:.4f}, and {theirs:.4f} by ONNX Runtime's quantiser")
    assert ours <= 1.05 * theirs


@pytest.mark.parametrize(
    ("options", "least"), [({"precision": "float16"}, 0.999), ({"quantize": "int8"}, 0.98)]
)
def test_minilm(options, least, tmp_path):
    from zoo import models

    original = download(models.MINILM_ONNX, "onnx/model.onnx")
    feed = models.sentence_feed(models.SENTENCES + paragraphs()[:24], 48)

    def embed(session):
        pooled = (session.run(None, feed)[0] * feed["attention_mask"][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    file = convert(original, tmp_path, **options)
    every_step_rounds = tenon.SessionOptions(graph_optimization_level=0)
    sessions = {
        "Tenon": tenon.InferenceSession(file),
        "Tenon, plain": tenon.InferenceSession(file, every_step_rounds),
        "ONNX Runtime": onnxruntime.InferenceSession(file),
    }
    exact = embed(tenon.InferenceSession(original))
    cosines = {name: float((embed(own) * exact).sum(1).min()) for name, own in sessions.items()}
    print(f"\nMiniLM, {options}: {file.stat().st_size / 1e6:.0f} MB, least cosine {cosines}")
    assert min(cosines.values()) >= least


def test_int8_resnet(tmp_path):
    from onnxruntime import quantization

    from zoo import models

    original = models.exported_file("resnet", "torchscript")
    calibration, images = crops(32, seed=1), crops(INPUTS, seed=2)

    def logits(file):
        session = tenon.InferenceSession(file)
        return np.vstack([session.run(None, {"image": part})[0] for part in np.split(images, 25)])

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"image": image[None]} for image in calibration)

        def get_next(self):
            return next(self.feeds, None)

    def by_peer(folder):
        file = folder / "model.onnx"
        codes = quantization.QuantType.QUInt8
        quantization.quantize_static(
            original, file, Reader(), per_channel=True, activation_type=codes
        )
        return logits(file)

    file = convert(original, tmp_path, quantize="int8", calibrate={"image": calibration})
    onnxruntime.InferenceSession(file).run(None, {"image": images[:1]})
    exact = remembered("resnet-crops-logits", lambda _: logits(original))
    peer = remembered(f"resnet-crops-logits-int8-{PEER}", by_peer)
    assert_as_accurate("int8 ResNet-50", exact, logits(file), peer)


def test_int4_language_model(tmp_path):
    import transformers
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    folder, runs = prepare("pytorch_generators", "smollm2", "torchscript")
    original = folder / "decoder.onnx"
    tensors, heads, head_size = runs[0][0]["cache_shape"]
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokens = np.array([ids[:16] for ids in tokenizer(paragraphs()).input_ids])

    def feed_of(ids):
        empty = np.zeros((len(ids), heads, 0, head_size), np.float32)
        ones = np.ones_like(ids)
        feed = {"input_ids": ids, "attention_mask": ones, "position_ids": ones.cumsum(1) - 1}
        return feed | {f"past_{index}": empty for index in range(tensors)}

    def logits(file):
        """For each of the last four tokens of each text."""
        session = tenon.InferenceSession(file)
        parts = (session.run(None, feed_of(ids))[0][:, -4:] for ids in np.split(tokens, 20))
        return np.vstack([part.reshape(-1, part.shape[2]) for part in parts])

    def by_peer(_):
        quantizer = MatMulNBitsQuantizer(
            onnx.load(original), block_size=32, is_symmetric=True, accuracy_level=4
        )
        quantizer.process()
        return logits(quantizer.model.model.SerializeToString())

    file = convert(original, tmp_path, quantize="int4")
    onnxruntime.InferenceSession(file).run(None, feed_of(tokens[:1]))
    name = f"smollm2-text-{zlib.crc32(tokens):08x}-logits"
    exact = remembered(name, lambda _: logits(original))
    peer = remembered(f"{name}-int4-{PEER}", by_peer)
    assert_as_accurate("4-bit SmolLM2", exact, logits(file), peer)
