"""Whole models against PyTorch, over changing batch sizes and lengths."""

import pytest

from graphs import load, operators_run

pytestmark = pytest.mark.models

TOLERANCE = 1e-4
EXPORTERS = ["dynamo", "torchscript"]


@pytest.fixture(scope="module")
def models():
    # Imported here because it needs PyTorch, which only these tests do.
    from zoo import models

    return models


def assert_matches(models, session, module, feeds, label):
    from bench.harness.paired import relative_error

    errors = []
    for feed in feeds:
        results = session.run(None, feed)
        expected = models.run_in_pytorch(module, feed)[: len(results)]
        errors += [relative_error(*pair) for pair in zip(results, expected, strict=True)]
    print(f"\n{label}: largest relative L2 error {max(errors):.1e} over {len(feeds)} shapes")
    assert all(error < TOLERANCE for error in errors)


def real_sentences(models):
    sentences = models.SENTENCES
    batches = [sentences[:1], sentences, sentences[1:2], sentences[2:5], sentences[:1]]
    return [*map(models.sentence_feed, batches), models.text_feed(2, 129), models.text_feed(1, 512)]


def assert_transformer_is_fused(session, layers):
    counts = operators_run(session)
    assert counts["FusedAttention"] == layers
    assert counts["LayerNormalization"] == 2 * layers + 1
    # What is left builds the embeddings and the mask, once.
    assert counts["FusedElementwise"] < 8


def test_minilm_as_published(models):
    session = load(models.minilm_file())
    assert_transformer_is_fused(session, 6)
    module = models.pretrained_encoder(models.MINILM)
    assert_matches(models, session, module, real_sentences(models), "MiniLM")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_bert(models, exporter):
    session = load(models.exported_file("bert", exporter))
    assert_transformer_is_fused(session, 12)
    module = models.pretrained_encoder(models.BERT)
    assert_matches(models, session, module, real_sentences(models), f"BERT, {exporter}")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_resnet(models, exporter):
    session = load(models.exported_file("resnet", exporter))
    assert "FusedElementwise" not in operators_run(session)
    feeds = [models.image_feed(batch) for batch in (1, 4, 7, 1)]
    assert_matches(models, session, models.pretrained_resnet(), feeds, f"ResNet-50, {exporter}")
    tabby_or_egyptian_cat = (281, 282, 285)
    assert session.run(None, feeds[0])[0].argmax() in tabby_or_egyptian_cat


def seeded_encoder(models, **sizes):
    import torch
    import transformers

    module = models.TextEncoder(transformers.BertModel(transformers.BertConfig(**sizes)))
    # Biases start at 0 and the norms' scales at 1, which would hide a fault in either.
    for parameter in module.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    feeds = []
    for batch, length in [(1, 7), (4, 128), (3, 33), (1, 512), (1, 7)]:
        lengths = torch.randint(1, length + 1, (batch, 1))
        feed = {
            "input_ids": torch.randint(30000, (batch, length)),
            "attention_mask": (torch.arange(length) < lengths).long(),
            "token_type_ids": torch.randint(2, (batch, length)),
        }
        feeds.append({name: tensor.numpy() for name, tensor in feed.items()})
    return module, feeds


def seeded_resnet(models):
    import timm
    import torch

    # By default each block's last scale is 0, which would hide the whole block.
    module = timm.create_model("resnet50", zero_init_last=False)
    with torch.no_grad():
        for norm in (m for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)):
            norm.weight.uniform_(0.2, 0.8)
            norm.bias.normal_(0, 0.1)
            norm.momentum = 1.0
        module(torch.from_numpy(models.image_feed(4)["image"]))
    return module.eval(), [models.image_feed(batch) for batch in (1, 4, 33, 1)]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("architecture", ["MiniLM", "BERT", "ResNet-50"])
def test_seeded_on_the_gpu(gpu, models, architecture, exporter, tmp_path):
    """It downloads nothing, so it runs on a machine with no network."""
    import torch

    torch.manual_seed(0)
    if architecture == "ResNet-50":
        module, feeds = seeded_resnet(models)
    elif architecture == "BERT":
        module, feeds = seeded_encoder(models)
    else:
        module, feeds = seeded_encoder(
            models, hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        )
    session = load(models.export(module, exporter, tmp_path / "model.onnx"), gpu, use_tf32=False)
    assert_matches(models, session, module, feeds, f"{architecture}, {exporter}, GPU")
