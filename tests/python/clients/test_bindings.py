"""ONNX Runtime's published bindings for other languages, unchanged, on it and on Tenon.

The programs are in tests/bindings. Each language's own tools must be installed.
"""

import os
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tenon
from graphs import assert_close, ints
from programs import ROOT, output_of
from zoo.model_cache import cached, download

pytestmark = pytest.mark.bindings

TOKENS = [101, 1037, 22822, 7315, 2063, 1998, 2702, 2239, 4324, 7227, 2362, 1012, 102]
#: For each: the command that fetches and builds, the one that runs, and what names the library.
LANGUAGES = {
    "java": (
        "mvn --quiet dependency:copy-dependencies -DoutputDirectory=jars",
        "java -cp jars/* Embed.java",
        "LD_PRELOAD",
    ),
    # Its script would download the CUDA provider.
    "node": ("npm install --ignore-scripts --no-audit --no-fund", "node embed.mjs", "LD_PRELOAD"),
    "rust": ("cargo build --quiet", "target/debug/embed", "ORT_DYLIB_PATH"),
    "go": ("go build -mod=mod", "./embed_tokens", "ORT_DYLIB_PATH"),
}


def built(language, command):
    source = ROOT / "tests" / "bindings" / language

    def build(folder):
        shutil.copytree(source, folder, dirs_exist_ok=True)
        subprocess.run(command.split(), cwd=folder, check=True)

    key = zlib.crc32(b"".join(path.read_bytes() for path in sorted(source.rglob("*.*"))))
    return cached(f"binding-{language}-{key:08x}", build)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_binding_runs_minilm(language):
    build, run, variable = LANGUAGES[language]
    folder = built(language, build)
    model = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    def states(**settings):
        text = output_of(*run.split(), model, *TOKENS, cwd=folder, env=os.environ | settings)
        return np.array(text.split(), np.float32)

    (their_library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    theirs = states(ORT_DYLIB_PATH=str(their_library))
    ours = states(**{variable: tenon.library_path()})
    assert_close(ours, theirs)

    # Tenon's sums come in an order of their own, so the last digits show who did the work.
    ids = ints([TOKENS])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    signature = tenon.InferenceSession(model).run(None, feed)[0].ravel()
    assert np.array_equal(ours, signature)
    assert not np.array_equal(theirs, signature)
