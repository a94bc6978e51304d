"""Hugging Face's Trainer with an accelerated model, and the example that fine-tunes DistilBERT."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from small_models import bert, text
from tenon import steps_run
from tenon.torch import accelerate

pytestmark = pytest.mark.models


def fit(model, folder, device, **more):
    batch = text(torch.Generator().manual_seed(0), rows=22)
    rows = [{name: tensor[row] for name, tensor in batch.items()} for row in range(22)]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        learning_rate=1e-3,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=device == "cpu",
        **more,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    losses = [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]
    trainer.save_model()
    return losses


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_trainer(bf16, tolerance, device, tmp_path):
    torch.manual_seed(0)
    eager = bert()
    ours = accelerate(copy.deepcopy(eager))
    before = steps_run().on_device
    losses = fit(ours, tmp_path / "ours", device, bf16=bf16)
    assert steps_run().on_device > before
    assert losses == pytest.approx(fit(eager, tmp_path / "eager", device, bf16=bf16), abs=tolerance)
    saved = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "ours").to(device)
    torch.testing.assert_close(saved.state_dict(), ours.state_dict())


def test_the_example_learns():
    example = Path(__file__).parents[3] / "examples" / "fine_tune.py"
    result = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    right, _, total = result.stdout.splitlines()[-1].split()[:3]
    assert int(right) >= 0.9 * int(total)
