"""ONNX Runtime's execution providers, mapped onto Tenon's two devices."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenon import _core, errors

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

ProviderOptions = Mapping[str, Any]
Providers = Sequence[str | tuple[str, ProviderOptions]]

#: ONNX Runtime's default for `gpu_mem_limit`, which stands for no limit.
_SIZE_MAX = 2**64 - 1

_warned: set[str] = set()


@dataclass(frozen=True)
class Placement:
    """Where a session runs."""

    device: _core.DeviceKind = _core.DeviceKind.cpu
    device_id: int = 0
    use_tf32: bool = True
    #: The address of a CUDA stream of the caller's.
    stream: int | None = None
    #: None leaves it to the session's options.
    precision: _core.Precision | None = None
    gpu_mem_limit: int | None = None
    use_cuda_graphs: bool = True

    @property
    def providers(self) -> list[str]:
        return [CUDA, CPU] if self.device is _core.DeviceKind.cuda else [CPU]


def get_available_providers() -> list[str]:
    """The providers that can run here, the fastest first."""
    return [CUDA, CPU] if _core.device_status(_core.DeviceKind.cuda).usable else [CPU]


def choose_placement(
    device: str | None,
    providers: Providers | None,
    provider_options: Sequence[ProviderOptions] | None,
    quiet: bool,
) -> Placement:
    """`device` is a demand. `providers` are wishes, and the first that can be met is taken."""
    wishes = _pair_with_options(providers or [], provider_options)
    if device is not None:
        return _demanded(device, dict(wishes).get(CUDA, {}))
    for name, options in wishes:
        if name == CPU:
            break
        if name == CUDA:
            placement = _on_gpu(options)
            status = _core.device_status(placement.device, placement.device_id)
            if status.usable:
                return placement
            message = f"{CUDA} cannot be used, so the model runs on the CPU: {status.description}"
        else:
            message = f"Tenon has no provider {name!r} and skips it. It has {CUDA} and {CPU}."
        if not quiet and message not in _warned:
            _warned.add(message)
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    return Placement()


def precision_named(name: object) -> _core.Precision:
    if not isinstance(name, str) or name not in _core.Precision.__members__:
        raise errors.InvalidArgument(
            f'precision is {name!r}; it must be "float16", "bfloat16" or "as_stored"'
        )
    return _core.Precision[name]


def _pair_with_options(
    providers: Providers, provider_options: Sequence[ProviderOptions] | None
) -> list[tuple[str, ProviderOptions]]:
    if isinstance(providers, str):
        raise errors.InvalidArgument(f"providers must be a list, as in [{providers!r}]")
    if provider_options and len(provider_options) != len(providers):
        raise errors.InvalidArgument("providers and provider_options must have one length")
    pairs: list[tuple[str, ProviderOptions]] = []
    for index, provider in enumerate(providers):
        match provider:
            case str(name):
                pairs.append((name, provider_options[index] if provider_options else {}))
            case (str(name), Mapping() as options):
                pairs.append((name, options))
            case _:
                raise errors.InvalidArgument(
                    f"a provider is a name or a pair of name and options, not {provider!r}"
                )
    return pairs


def _demanded(device: str, options: ProviderOptions) -> Placement:
    if device == "cpu":
        return Placement()
    kind, separator, number = str(device).partition(":")
    if kind != "cuda" or (separator and not number.isdecimal()):
        raise errors.InvalidArgument(f'device is {device!r}; it must be "cpu", "cuda" or "cuda:N"')
    return _on_gpu({**options, "device_id": number} if number else options)


def _on_gpu(options: ProviderOptions) -> Placement:
    # ONNX Runtime takes every option as a number or as text.
    device_id = str(options.get("device_id", 0))
    if not device_id.isdecimal() or int(device_id) >= 2**31:
        raise errors.InvalidArgument(f"device_id is {device_id!r}; it must be a card's number")
    stream = str(options.get("user_compute_stream", ""))
    if stream and (not stream.isdecimal() or int(stream) >= 2**64):
        raise errors.InvalidArgument(f"user_compute_stream is {stream!r}; it must be an address")
    return Placement(
        _core.DeviceKind.cuda,
        int(device_id),
        _switch(options, "use_tf32"),
        int(stream) if stream else None,
        precision_named(options["precision"]) if "precision" in options else None,
        _memory_limit(options),
        _switch(options, "enable_cuda_graph"),
    )


def _switch(options: ProviderOptions, name: str) -> bool:
    """An option that is on by default."""
    text = str(options.get(name, 1)).lower()
    if text not in ("0", "1", "false", "true"):
        raise errors.InvalidArgument(f"{name} is {text!r}; it must be 0 or 1")
    return text in ("1", "true")


def _memory_limit(options: ProviderOptions) -> int | None:
    given = options.get("gpu_mem_limit", _SIZE_MAX)
    text = str(int(given) if isinstance(given, float) and given.is_integer() else given)
    if not text.isdecimal() or not 0 < int(text) <= _SIZE_MAX:
        raise errors.InvalidArgument(
            f"gpu_mem_limit is {text!r}; it must be a positive number of bytes"
        )
    return int(text) if int(text) < 2**63 else None
