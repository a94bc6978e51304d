"""Hugging Face's libraries on an accelerated model, and the example that fine-tunes DistilBERT."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from architectures import build, loss_of
from small_models import bert, llama, text
from tenon import steps_run
from tenon.torch import accelerate, report
from twins import IS_RECENT, assert_learns_the_same

pytestmark = pytest.mark.models


def settings(folder, device, **more):
    return {
        "output_dir": folder,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "learning_rate": 1e-3,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": device == "cpu",
    } | more


def fit(model, folder, device, **more):
    batch = text(torch.Generator().manual_seed(0), rows=22)
    rows = [{name: tensor[row] for name, tensor in batch.items()} for row in range(22)]
    arguments = transformers.TrainingArguments(**settings(folder, device, **more))
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    losses = [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]
    trainer.save_model()
    return losses


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 1e-4), ({"bf16": True}, 1e-2), ({"gradient_checkpointing": True}, 1e-4)],
    ids=str,
)
def test_trainer(options, tolerance, device, tmp_path):
    torch.manual_seed(0)
    eager = bert()
    ours = accelerate(copy.deepcopy(eager), strict=IS_RECENT)
    before = steps_run().on_device
    losses = fit(ours, tmp_path / "ours", device, **options)
    assert steps_run().on_device > before
    assert losses == pytest.approx(fit(eager, tmp_path / "eager", device, **options), abs=tolerance)
    saved = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "ours").to(device)
    torch.testing.assert_close(saved.state_dict(), ours.state_dict())


def test_the_original_generates_after_a_trainer_has_wrapped_the_twin(device, tmp_path):
    ours = accelerate(llama())
    fit(ours, tmp_path, device, bf16=True)
    prompt = torch.tensor([[5, 6, 7]], device=device)
    with report() as share:
        assert ours.module.generate(prompt, max_new_tokens=4, min_new_tokens=4).shape == (1, 7)
    assert share.in_tenon == 0


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"cache_implementation": "static"}], ids=str
)
@pytest.mark.parametrize("name", ["llama CausalLM", "t5 Seq2SeqLM", "peft Lora on llama CausalLM"])
def test_generate(name, options, device):
    model, (batch, *_) = build(name, device)
    prompt = {key: batch[key].flip(1) for key in ("input_ids", "attention_mask")}
    more = {"max_new_tokens": 6, "min_new_tokens": 6, "disable_compile": True, **options}
    with report() as share:
        found = accelerate(model).eval().generate(**prompt, **more)
    assert share.share == 1
    torch.testing.assert_close(found, model.generate(**prompt, **more))


def test_a_batch_encoding_is_an_argument_like_any_other(device):
    class Classifier(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = bert()

        def forward(self, encoding):
            return (
                self.inner(encoding.input_ids, encoding["attention_mask"]).logits
                + self.inner(**encoding).loss
            )

    def script(model):
        for length in (9, 14):
            encoding = transformers.BatchEncoding(text(torch.default_generator, 3, length))
            model(encoding.to(device)).square().mean().backward()

    assert_learns_the_same(Classifier().to(device), script, strict=True)


def test_a_merged_adapter_is_added_once(device):
    model, (batch, *_) = build("peft Lora on llama CausalLM", device)

    def script(model):
        losses = []
        with torch.no_grad():
            for change in (model.eval, model.merge_adapter, model.unmerge_adapter):
                change()
                losses.append(model(**batch).loss.item())
            with model.disable_adapter():
                return losses, model(**batch).loss.item()

    for name, each in model.named_parameters():
        each.data *= 10 if "lora_B" in name else 1
    losses, without = assert_learns_the_same(model, script, strict=True)
    assert losses == pytest.approx([losses[0]] * 3, abs=1e-5)
    assert without != pytest.approx(losses[0], abs=1e-4)


def test_spec_augment_draws_anew(device):
    model, (batch, *_) = build("whisper SpeechSeq2Seq", device)
    model.config.update({"apply_spec_augment": True, "mask_time_prob": 0.4, "mask_time_length": 3})

    def script(model):
        losses = [loss_of(model(**copy.deepcopy(batch))) for _ in range(3)]
        sum(losses).backward()
        return [each.item() for each in losses]

    assert len(set(assert_learns_the_same(model, script))) == 3


def test_the_preference_trainer(device, tmp_path):
    trl = pytest.importorskip("trl")
    import datasets
    import tokenizers

    words = {word: index for index, word in enumerate(["pad", "end", *"abcdefgh"])}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "pad"))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=plain, pad_token="pad", eos_token="end"
    )
    pairs = [
        {"prompt": "a b " * (1 + row % 3), "chosen": "c d ", "rejected": "e f g "}
        for row in range(16)
    ]

    def script(model):
        arguments = trl.DPOConfig(
            **settings(tmp_path, device, bf16=False, optim="sgd", learning_rate=0.1)
        )
        trainer = trl.DPOTrainer(
            model,
            copy.deepcopy(start),
            arguments,
            train_dataset=datasets.Dataset.from_list(pairs),
            processing_class=tokenizer,
        )
        return trainer.train().training_loss

    torch.manual_seed(0)
    start = llama().to(device)
    assert assert_learns_the_same(copy.deepcopy(start), script) < 0.68


def test_the_example_learns():
    example = Path(__file__).parents[3] / "examples" / "fine_tune.py"
    result = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    right, _, total = result.stdout.splitlines()[-1].split()[:3]
    assert int(right) >= 0.9 * int(total)
