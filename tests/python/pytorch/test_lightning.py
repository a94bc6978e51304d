"""A LightningModule calls its layers from training_step(), and has no forward()."""

import pytest
import torch
from torch import nn

from tenon.torch import report
from twins import assert_learns_the_same

pytestmark = pytest.mark.models
lightning = pytest.importorskip("lightning")


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))

    def training_step(self, batch, _index):
        loss = (self.net(batch[0]) - batch[1]).square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, _index):
        self.log("error", (self.net(batch[0]) - batch[1]).abs().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


class Annealed(Regressor):
    def forward(self, x, y):
        return (self.net(x) - y).square().mean() / (1 + self.current_epoch)

    def training_step(self, batch, _index):
        return self(*batch)


@pytest.mark.parametrize("kind", [Regressor, Annealed])
def test_fit(kind, device, tmp_path):
    shares = []

    def script(model):
        rows = torch.utils.data.TensorDataset(torch.randn(22, 8), torch.randn(22, 1))
        loader = torch.utils.data.DataLoader(rows, batch_size=8)
        trainer = lightning.Trainer(
            max_epochs=4,
            accelerator=device,
            default_root_dir=tmp_path,
            logger=False,
            enable_progress_bar=False,
        )
        with report() as share:
            trainer.fit(model, loader, loader)
        shares.append(share.share)
        restored = kind.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, "cpu")
        return dict(trainer.callback_metrics), restored.state_dict()

    torch.manual_seed(0)
    assert_learns_the_same(kind(), script)
    assert shares == [1, 0]
