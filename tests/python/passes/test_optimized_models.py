"""Models that ONNX Runtime's offline optimiser has rewritten into com.microsoft operators."""

from collections import Counter

import pytest

from graphs import assert_close, load, operators_run

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def models():
    # Imported here because it needs PyTorch, which only these tests do.
    from zoo import models

    return models


@pytest.mark.parametrize("attention", ["Attention", "MultiHeadAttention"])
@pytest.mark.parametrize("raw_mask", [True, False])
def test_minilm(models, raw_mask, attention, device):
    from onnxruntime.transformers import fusion_options, optimizer

    options = fusion_options.FusionOptions("bert")
    options.use_multi_head_attention = attention == "MultiHeadAttention"
    options.use_raw_attention_mask(raw_mask)
    file = models.minilm_file()
    model = optimizer.optimize_model(str(file), "bert", 12, 384, options, opt_level=0).model
    written = Counter(node.op_type for node in model.graph.node)
    assert written[attention] == 6
    assert written["SkipLayerNormalization"] >= 12
    assert written["BiasGelu"] == 6

    session = load(model, device)
    counts = operators_run(session)
    assert counts["LayerNormalization"] == 13
    # The biases, skips and activations are all inside the products.
    assert counts.get("FusedElementwise", 0) < 6
    original = load(file)
    for feed in map(models.sentence_feed, [models.SENTENCES, models.SENTENCES[1:2]]):
        assert_close(session.run(None, feed)[0], original.run(None, feed)[0], 1e-4)
