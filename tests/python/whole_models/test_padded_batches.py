"""Transformers' classifiers leave out their padding, and give what PyTorch gives."""

import numpy as np
import pytest

from graphs import assert_close, load, operators_run

pytestmark = pytest.mark.models

SIZES = {"hidden_size": 64, "num_hidden_layers": 12, "num_attention_heads": 4, "vocab_size": 99}


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["bert", "distilbert", "xlm-roberta", "electra", "albert"])
def test_a_classifier(kind, attention, exporter, tmp_path):
    import torch
    import transformers

    from zoo.text_classifiers import classifier_graph

    def feed(lengths):
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        ids = np.where(mask, np.random.default_rng(0).integers(3, 99, mask.shape), 1)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.1, **SIZES)
    model = transformers.AutoModelForSequenceClassification.from_config(
        config, attn_implementation=attention
    )
    graph = classifier_graph(model, feed([7, 4]))
    graph.export(exporter, tmp_path / "model.onnx")
    session = load(tmp_path / "model.onnx")
    for lengths in ([5], [3, 40, 1, 17], [9, 9, 9]):
        assert_close(session.run(None, feed(lengths))[0], graph.compute(feed(lengths))[0], 1e-4)
    assert "KeptTokens" in operators_run(session)
