"""The npm package, as a user installs it: in Node, under TypeScript, and in Chromium."""

import gzip
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import ort_models
from graphs import assert_close, load
from programs import NO_NETWORK, ROOT
from real_model import minilm_feed, minilm_file
from targets import build, execute, needs

pytestmark = needs("web")

HERE = Path(__file__).parent
NPM = [*NO_NETWORK, "npm", "--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
TYPES = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The example's folder, with the package installed and the tests' scripts beside it."""
    folder = tmp_path_factory.mktemp("web")
    for source in (ROOT / "examples" / "web", HERE / "web"):
        shutil.copytree(
            source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules")
        )
    (folder / "package.json").write_text('{"type": "module"}')
    archive = execute(*NPM, "pack", build("web") / "package", cwd=folder).split()[-1]
    execute(*NPM, "install", f"./{archive}", cwd=folder)
    return folder


def test_the_package_is_small(project):
    code = (project / "node_modules/tenon-web/dist/core.wasm").read_bytes()
    print(f"\ncore.wasm has {len(code)} bytes, or {len(gzip.compress(code))} with gzip")
    assert len(code) < 3_000_000


def test_in_node(project):
    onnx.save(ort_models.affine(), project / "affine.onnx")
    ort_models.save_apart(project)
    for name in ("strings", "nibbles", "containers"):
        onnx.save(getattr(ort_models, name)(), project / f"{name}.onnx")
    for name in TYPES.split():
        graph = f"g ({name}[n, m] x) => ({name}[m, n] y) {{ y = Transpose(x) }}"
        onnx.save(ort_models.parse(graph), project / f"transpose-{name}.onnx")
    graph = "g (float[1] x, int64[1] size) => (float[n] y) { y = Expand(x, size) }"
    onnx.save(ort_models.parse(graph), project / "expand.onnx")
    report = execute(*NO_NETWORK, "node", "--test-reporter=tap", "package.test.js", cwd=project)
    assert int(re.search(r"# pass (\d+)", report)[1]) >= 20


def test_types(project):
    options = ["--strict", "--noEmit", "--target", "es2022", "--module", "node16"]
    execute("tsc", *options, "typed.ts", cwd=project)


def test_the_manual_s_example(project):
    script = re.search(r"```js\n(.*?)```", (ROOT / "docs" / "web.md").read_text(), re.DOTALL)[1]
    folder = project / "manual"
    folder.mkdir()
    onnx.save(ort_models.affine(), folder / "model.onnx")
    (folder / "example.js").write_text(script)
    assert "22.5, -22" in execute("node", "example.js", cwd=folder)


def test_real_model(project):
    feed = minilm_feed()
    lists = json.dumps({name: array[0].tolist() for name, array in feed.items()})
    found = np.array(json.loads(execute("node", "encode.js", minilm_file(), lists, cwd=project)))
    expected = load(minilm_file()).run(None, feed)[0].ravel()
    print(f"\nweb: MiniLM differs by {np.abs(found - expected).max() / np.abs(expected).max():.1e}")
    assert_close(found, expected)


def test_the_page_classifies_a_picture(project):
    # Only the web target installs it, and the other targets collect this file too.
    from skimage import data

    execute(sys.executable, project / "export_model.py")
    # Of the model's own size, so that the browser's way of scaling plays no part.
    picture = Image.fromarray(data.chelsea()).crop((75, 0, 375, 300)).resize((224, 224))
    picture.save(project / "cat.png")
    command = [*NO_NETWORK, sys.executable, HERE / "browser.py", project, project / "cat.png"]
    page = json.loads(execute(*command, timeout=900))
    print(f"\nThe page says: {page}")
    assert page["status"].startswith("Done")

    pixels = (np.array(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    expected = load(project / "model.onnx").run(None, {"image": image})[0][0]
    best = np.argsort(-expected)[:5]
    labels = json.loads((project / "labels.json").read_text())
    names, percents = zip(*(item.rstrip("%").split(": ") for item in page["list"]), strict=True)
    assert list(names) == [labels[index] for index in best]
    assert names[0] in ("tabby", "tiger cat", "Egyptian cat")
    np.testing.assert_allclose(np.array(percents, float), 100 * expected[best], atol=0.051)
