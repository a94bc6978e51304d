"""ONNX Runtime's execution providers, mapped onto Tenon's two devices."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenon import _core, errors
from tenon.environment import warn

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

ProviderOptions = Mapping[str, Any]
Providers = Sequence[str | tuple[str, ProviderOptions]]

_warned: set[str] = set()


def get_all_providers() -> list[str]:
    """Tenon's providers, whether or not this machine can use them."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """The providers that can run here, the fastest first."""
    return [CUDA, CPU] if _core.device_status(_core.DeviceKind.cuda).usable else [CPU]


def get_device() -> str:
    """It is "GPU" if one can be used, and otherwise "CPU"."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def choose_placement(
    device: str | None,
    providers: Providers | None,
    provider_options: Sequence[ProviderOptions] | None,
    quiet: bool,
    precision: str = "as_stored",
) -> _core.Options:
    """The library's options, as far as they say where a session runs and in what precision.

    `device` is a demand. `providers` are wishes, and the first that can be met is taken.
    """
    on_cpu = _core.Options()
    on_cpu.precision = precision_named(precision)
    wishes = pair_with_options(providers or [], provider_options)
    if device == "cpu":
        return on_cpu
    if device is not None:
        return _on_gpu({"precision": precision, **dict(wishes).get(CUDA, {}), **_card_in(device)})
    for name, options in wishes:
        if name == CPU:
            break
        if name == CUDA:
            placement = _on_gpu({"precision": precision, **options})
            status = _core.device_status(placement.device, placement.device_id)
            if status.usable:
                return placement
            message = f"{CUDA} cannot be used, so the model runs on the CPU: {status.description}"
        else:
            message = f"Tenon has no provider {name!r} and skips it. It has {CUDA} and {CPU}."
        if not quiet and message not in _warned:
            _warned.add(message)
            warn(message, stacklevel=4)
    return on_cpu


def options_in_effect(placement: _core.Options) -> dict[str, dict[str, str]]:
    """By provider. The model runs on the first."""
    if placement.device is _core.DeviceKind.cuda:
        return {CUDA: _core.cuda_provider_options(placement), CPU: {}}
    return {CPU: {}}


def precision_named(name: object) -> _core.Precision:
    if not isinstance(name, str) or name not in _core.Precision.__members__:
        raise errors.InvalidArgument(
            f'precision is {name!r}; it must be "float16", "bfloat16" or "as_stored"'
        )
    return _core.Precision[name]


def pair_with_options(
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
                pairs.append((name, dict(provider_options[index]) if provider_options else {}))
            case (str(name), Mapping() as options):
                pairs.append((name, dict(options)))
            case _:
                raise errors.InvalidArgument(
                    f"a provider is a name or a pair of name and options, not {provider!r}"
                )
    return pairs


def _card_in(device: str) -> ProviderOptions:
    kind, separator, number = str(device).partition(":")
    if kind != "cuda" or (separator and not number.isdecimal()):
        raise errors.InvalidArgument(f'device is {device!r}; it must be "cpu", "cuda" or "cuda:N"')
    return {"device_id": number} if number else {}


def _on_gpu(options: ProviderOptions) -> _core.Options:
    precision_named(options["precision"])
    placement = _core.Options()
    _core.use_cuda_provider(placement, {str(key): _as_text(options[key]) for key in options})
    return placement


def _as_text(value: object) -> str:
    """ONNX Runtime takes every option as a number or as text."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
