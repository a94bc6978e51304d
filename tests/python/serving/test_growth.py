"""Time and memory follow the number of nodes, and the stack does not."""

import numpy as np
import onnx
import probes
import pytest
from graph_forms import FORMS


def assert_linear(folder, form, task, device="cpu", fewest=10_000):
    """Ten times the nodes may take 25 times as long, since they no longer fit the cache.

    What grew by the square would take 100 times as long.
    """
    costs = []
    for count in (fewest, 10 * fewest):
        model, expected = FORMS[form](count)
        path = folder / f"{count}.onnx"
        onnx.save(model, path)
        costs.append(probes.in_new_process(probes.cost_of_graph, path, device, task))
        if task == "run":
            np.testing.assert_array_equal(np.load(f"{path}.npy"), expected)
    (short, little), (long, much) = costs
    assert long < 25 * short
    assert much < 13 * little


@pytest.mark.parametrize("form", ["product_chain", "host_chain"])
def test_load_and_run(tmp_path, form, device):
    assert_linear(tmp_path, form, "run", device)


@pytest.mark.models
@pytest.mark.parametrize("form", FORMS)
def test_load_and_run_of_each_form(tmp_path, form):
    assert_linear(tmp_path, form, "run")


@pytest.mark.models
@pytest.mark.parametrize("task", ["convert", "inspect", "verify"])
@pytest.mark.parametrize("form", ["product_chain", "own_weights", "many_outputs", "branches"])
def test_tools(tmp_path, form, task):
    assert_linear(tmp_path, form, task)


@pytest.mark.models
@pytest.mark.parametrize("form", ["elementwise_chain", "product_chain", "host_chain"])
def test_a_graph_at_the_stated_limit_runs(tmp_path, form):
    model, expected = FORMS[form](1_000_000)
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    _, peak = probes.in_new_process(probes.cost_of_graph, path, "cpu", "run")
    np.testing.assert_array_equal(np.load(f"{path}.npy"), expected)
    assert peak < 3e9


@pytest.mark.models
def test_training(tmp_path):
    assert_linear(tmp_path, "own_weights", "train", fewest=3000)
