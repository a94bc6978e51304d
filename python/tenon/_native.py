"""What ONNX Runtime's public classes wrap. Some packages go straight to those objects."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tenon import errors
from tenon.devices import OrtDevice
from tenon.io_binding import IOBinding
from tenon.options import RunOptions
from tenon.ort_value import OrtValue, value_at
from tenon.providers import ProviderOptions, Providers, pair_with_options
from tenon.value_vector import OrtValueVector

if TYPE_CHECKING:
    from tenon.session import InferenceSession


class NativeSession:
    """A session's `_sess`."""

    def __init__(self, session: "InferenceSession") -> None:
        self._public = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._public, name)

    def run_with_ort_values(
        self, feed: Mapping[str, OrtValue], names: Sequence[str], options: RunOptions | None
    ) -> OrtValueVector:
        return OrtValueVector(self._public.run_with_ort_values(names, feed, options))


class SessionIOBinding(IOBinding):
    """It takes an `OrtDevice` where `IOBinding` takes a name and a number."""

    def bind_input(  # type: ignore[override]
        self,
        name: str,
        device: OrtDevice,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        address: int,
    ) -> None:
        self.bind_ortvalue_input(name, value_at(device, 0, element_type, shape, address))

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:  # type: ignore[override]
        super().bind_output(name, device._name, device.device_id(), *memory)

    def get_outputs(self) -> OrtValueVector:
        return OrtValueVector(super().get_outputs())


def check_and_normalize_provider_args(
    providers: Providers | None,
    provider_options: Sequence[ProviderOptions] | None,
    available: Sequence[str],
) -> tuple[list[str], list[dict[str, str]]]:
    """The names without repeats, and their options as text."""
    try:
        pairs = pair_with_options(providers or [], provider_options)
    except TypeError as error:
        raise errors.InvalidArgument(
            f"providers and their options must be lists: {error}"
        ) from None
    if provider_options and not all(isinstance(each, str) for each in providers or []):
        raise errors.InvalidArgument("options are given both in providers and in provider_options")
    chosen: dict[str, dict[str, str]] = {}
    for name, options in pairs:
        if name in chosen or name not in available:
            warnings.warn(f"the provider {name!r} is repeated, or is not available", stacklevel=2)
        chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
    return list(chosen), list(chosen.values())
