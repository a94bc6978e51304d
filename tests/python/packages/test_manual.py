"""The manual's examples in Python and for the command run, and its references are complete.

test_guide.py runs docs/deploying.md, and test_cpp_package.py runs the examples in C++.
"""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from example_models import classifier, save_files, with_operator

import tenon
from bench import record
from command import tenon_command
from graphs import assert_close, load, make_model, normal
from manual import BLOCK, PAGES, blocks, code_words, pages_with, text_of
from programs import ROOT, output_of

pytestmark = pytest.mark.usefixtures("in_own_folder")


def follow(page, device="cpu", chosen=slice(None), **given):
    """Runs the page's Python, with the CPU for the GPU if asked, and returns what it defines."""
    scope = {"np": np, "tenon": tenon, **given}
    for code in blocks(page, "python")[chosen]:
        exec(code.replace('"cuda"', f'"{device}"'), scope)
    return SimpleNamespace(**scope)


def prepare(page):
    """Saves the page's model, and returns an input with its output."""
    save_files(classifier(page))
    session, x = load("model.onnx", optimize=False), normal(8, 3)
    return x, session.run(None, {session.get_inputs()[0].name: x})[0]


def test_README_page():
    x, y = prepare("README")
    assert_close(follow("README", array=x).outputs[0], y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_python_page(capsys):
    x, y = prepare("python")
    assert_close(follow("python", ids=x).logits, y)
    argument, trace = capsys.readouterr().out.splitlines()
    assert argument == "input_ids tensor(float) ['batch', 3]"
    assert "MatMul" in Path(trace).read_text()


def test_command_page():
    x, _ = prepare("command")
    assert follow("command", array=x).report.passed


def test_convert_page():
    prepare("convert")
    follow("convert")
    assert "QuantizeLinear" in [node.op_type for node in onnx.load("small.onnx").graph.node]


def test_custom_operators_page():
    onnx.save(with_operator("RunningMedian<width = 3>"), "model.onnx")
    (y,) = follow("custom-operators").session.run(None, {"x": np.float32([1, 9, 2, 3, 0])})
    assert y.tolist() == [2, 3, 2]


def test_precision_page(device, recwarn):
    prepare("precision")
    follow("precision", device)
    assert len(recwarn) == (device == "cpu")


def test_attention_page(device):
    cache = np.zeros((1, 8, 8192, 128), np.float16)
    body = "present_key = Identity(past_key) present_value = Identity(past_value)"
    model = make_model(
        body, {"past_key": cache, "past_value": cache}, {}, "present_key present_value"
    )
    page = follow("attention", device, session=load(model, device), batch=1)
    page.session.run_with_iobinding(page.binding)
    assert page.binding.get_outputs()[1].data_ptr() == page.cache.data_ptr()


@pytest.mark.models
def test_binding_page(device):
    import torch

    x, y = prepare("binding")
    page = follow("binding", device, torch=torch, torch_tensor=torch.tensor(x, device=device))
    assert_close(page.y.cpu().numpy(), y, 1e-2)


@pytest.mark.models
def test_classical_page():
    import skl2onnx
    from sklearn.linear_model import LogisticRegression

    rows = normal(50, 4)
    pipeline = LogisticRegression().fit(rows, (rows[:, 0] > 0).astype(int))
    page = follow("classical", skl2onnx=skl2onnx, pipeline=pipeline, rows=rows)
    np.testing.assert_array_equal(page.labels, pipeline.predict(rows))


@pytest.mark.models
def test_migrating_page():
    from zoo.environments import client_python

    check = "import onnxruntime; print(onnxruntime.InferenceSession is tenon.InferenceSession)"
    code = "\n".join([*blocks("migrating", "python"), check])
    assert output_of(client_python(), "-c", code) == "True\n"


@pytest.mark.models
def test_training_page(device):
    import torch

    x, _ = prepare("training")
    layer, rows = torch.nn.Linear(3, 2).to(device), torch.tensor(x, device=device)
    given = {"torch": torch, "batch": {"input": rows}, "batches": [(x, np.arange(8) % 4)] * 3}
    page = follow("training", device, model=layer, **given)
    assert page.report.share == 1
    torch.testing.assert_close(page.model(rows), layer(rows), atol=1e-2, rtol=0)
    assert page.trainer.step_count == 3
    assert Path("run.safetensors").exists()
    assert load("trained.onnx").get_inputs()[0].name == "pixels"


def test_every_page_with_python_has_its_test():
    tests = [f"test_{page.replace('-', '_')}_page" for page in pages_with("python")]
    assert [name for name in tests if name not in globals()] == ["test_deploying_page"]


def command_lines(page):
    lines = "\n".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tenon ")]


@pytest.mark.parametrize("page", sorted(filter(command_lines, PAGES.keys() - {"deploying"})))
def test_the_commands_of_a_page(page):
    prepare(page)
    texts = {"ids": np.ones((1, 1), np.int64)}
    minilm = make_model("y = Gather(table, ids)", texts, {"table": normal(9, 4)}, shapes="free")
    axes = minilm.graph.input[0].type.tensor_type.shape.dim
    axes[0].dim_param, axes[1].dim_param = "batch_size", "sequence_length"
    onnx.save(minilm, "minilm.onnx")
    for arguments in command_lines(page):
        assert tenon_command(*arguments)


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


def test_the_command_reference_has_each_option_and_no_other():
    overview = tenon_command("--help")
    names = re.findall(r"^  (\w+)  ", overview.partition("Subcommands:")[2], re.MULTILINE)
    assert names
    assert set(names) == set(re.findall(r"^\| `tenon (\w+)", text_of("command"), re.MULTILINE))
    helps = {name: options_in(tenon_command(name, "--help")) for name in names}
    listed = {
        page: options_in(" ".join(re.findall(r"^\| (`-.*?) \|", text_of(page), re.MULTILINE)))
        for page in ("command", "convert")
    }
    assert helps.pop("convert") == listed["convert"] | {"-h", "--help", "--json"}
    assert options_in(overview).union(*helps.values()) == listed["command"]


def test_the_python_reference_is_current():
    output_of(sys.executable, ROOT / "scripts" / "write_python_reference.py", "--check")
    words = set(re.findall(r"\w+", text_of("python-reference")))
    assert set(tenon.__all__) - words == set()


def test_the_python_page_has_each_exception_and_option():
    exceptions = {name for name, kind in vars(tenon.errors).items() if isinstance(kind, type)}
    raised = {name for name in exceptions if getattr(tenon.errors, name).__doc__}
    options = {name for name in tenon.SessionOptions.__annotations__ if name[0] != "_"}
    assert (raised | options) - code_words(text_of("python")) == set()


def anchors_in(path):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_links_of_a_page(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text_of(page)))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    links = text_of("README") + text_of("performance")
    assert [page for page in PAGES if f"{page}.md" not in links] == ["README"]


def test_the_readmes_chart_has_the_present_figures():
    """bench/headline_chart.py draws it again."""
    ratios = re.findall(r">(\d\.\d\dx)<", (ROOT / "docs" / "headline.svg").read_text())
    assert len(ratios) > 10
    tables = text_of("cpu") + text_of("gpu")
    assert [ratio for ratio in ratios if f"**{ratio}**" not in tables] == []


def test_results_are_written_between_their_marks():
    page = "Before.\n<!-- results of: {} -->\n{}\n<!-- end -->\nAfter.\n"
    command = "platform --terse"
    found = record.recorded(page.format(command, "old"))
    assert found == page.format(command, output_of(sys.executable, "-m", *command.split()).strip())
    assert record.recorded(page.format(command, "old"), only="other") == page.format(command, "old")
