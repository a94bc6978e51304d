"""The programs in examples/."""

import os
import socket
import sys

import pytest

from programs import ROOT, output_of


def rank_sentences(**environment):
    script = ROOT / "examples" / "rank_sentences.py"
    return output_of(sys.executable, script, env=os.environ | environment)


def test_ranking_with_no_network(tmp_path):
    # A port of our own that nothing listens on stands in for an unreachable hub.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        output = rank_sentences(HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path))
    assert output.startswith("No network")
    assert "mortise and tenon" in output.split("\n1. ")[1].splitlines()[0]
    assert "Latency: " in output


@pytest.mark.models
def test_ranking_with_minilm():
    output = rank_sentences()
    assert output.startswith("Model: Xenova/all-MiniLM-L6-v2")
    best_two = output.split("\n3. ")[0]
    assert "mortise and tenon" in best_two
    assert "Glue and clamp" in best_two


@pytest.mark.models
def test_predicting_with_a_pipeline():
    output = output_of(sys.executable, ROOT / "examples" / "predict_with_pipeline.py")
    assert output.startswith("class_0, with a probability of 0.9")
    assert output.endswith("45 of 45 agree with scikit-learn\n")
