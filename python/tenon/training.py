"""Training an ordinary ONNX model, with no other framework."""

import dataclasses
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Literal

from tenon import _core, errors
from tenon._arrays import Array, as_input
from tenon._settings import checked_limit
from tenon.providers import choose_placement

Path = str | os.PathLike[str]
Loss = Literal["cross_entropy", "binary_cross_entropy", "mean_squared_error", "given"]


@dataclasses.dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, by PyTorch's formula."""

    learning_rate: float = 1e-3
    momentum: float = 0
    weight_decay: float = 0
    nesterov: bool = False


@dataclasses.dataclass(frozen=True)
class AdamW:
    """Adam with decoupled weight decay, by PyTorch's formula."""

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 1e-2


class Trainer:
    """A model with its weights and its optimiser's state. docs/training.md has the options."""

    def __init__(
        self,
        model: Path,
        loss: Loss = "cross_entropy",
        optimizer: SGD | AdamW | None = None,
        *,
        weights: Sequence[str] | None = None,
        output: str | None = None,
        target: str = "target",
        seed: int = 0,
        device: str = "cpu",
        threads: int = 0,
        use_tf32: bool = True,
        memory_limit: int | None = None,
    ) -> None:
        """Loads a model from a path, and builds its gradients and its update."""
        if loss not in _core.Loss.__members__:
            names = ", ".join(_core.Loss.__members__)
            raise errors.InvalidArgument(f"loss is {loss!r}; it must be one of {names}")
        if weights is not None and (isinstance(weights, str) or not weights):
            raise errors.InvalidArgument("weights must be a list of at least one name, or None")
        placement = choose_placement(device, None, None, quiet=True)
        session = _core.Options()
        session.device = placement.device
        session.device_id = placement.device_id
        session.threads = threads
        session.use_tf32 = use_tf32
        session.memory_limit = checked_limit(memory_limit)
        settings = dataclasses.astuple(optimizer or AdamW())
        chosen = _core.Sgd(*settings) if isinstance(optimizer, SGD) else _core.AdamW(*settings)
        options = _core.TrainerOptions(
            _core.Loss[loss],
            chosen,
            list(weights or []),
            output or "",
            target,
            seed % 2**64,
            session,
        )
        self._trainer = _core.Trainer(model, options)
        self._types = {each.name: each.type for each in self._trainer.inputs()}
        # The library lets go of the GIL, and a trainer serves one thread at a time.
        self._lock = threading.Lock()

    def step(self, inputs: Mapping[str, object]) -> float:
        """Takes the model's inputs and the target, updates the weights, and returns the loss."""
        arrays = {
            name: as_input(name, value, self._types.get(name)) for name, value in inputs.items()
        }
        with self._lock:
            return self._trainer.step(arrays)

    @property
    def step_count(self) -> int:
        """The steps so far, with those of a loaded checkpoint."""
        return self._trainer.step_count()

    @property
    def learning_rate(self) -> float:
        """It may be set between steps."""
        return self._trainer.learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        with self._lock:
            self._trainer.set_learning_rate(rate)

    def weights(self) -> dict[str, Array]:
        """Copies of those that are trained."""
        with self._lock:
            return self._trainer.weights()

    def save_checkpoint(self, path: Path) -> None:
        """A safetensors file with all that the next step depends on. It is written atomically."""
        with self._lock:
            self._trainer.save_checkpoint(path)

    def load_checkpoint(self, path: Path) -> None:
        """It must come from the same weights and kind of optimiser."""
        with self._lock:
            self._trainer.load_checkpoint(path)

    def export_model(self, path: Path) -> None:
        """The model's own file, with the present weights."""
        with self._lock:
            self._trainer.export_model(path)
