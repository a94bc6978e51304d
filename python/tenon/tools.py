"""Converting a model, and reports on it: the Python form of the `tenon` command's tools."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from tenon import _core, errors
from tenon._arrays import Array, as_output
from tenon._containers import as_container
from tenon._settings import options_for
from tenon.options import SessionOptions
from tenon.providers import precision_named
from tenon.reports import Conversion, Inspection, ProfileReport, Verification, parse_report

File = str | os.PathLike[str]
#: Arrays by the inputs' names, or a .npy, .npz, .pb or CSV file.
Inputs = Mapping[str, Any] | File

#: In the order of CodeType.
_CODE_TYPES = (None, "int8", "int4", "float8")


def read_inputs(
    model: File, file: File, sess_options: SessionOptions | None = None
) -> dict[str, Array]:
    """Reads a .npy, .npz, .pb or CSV file as the inputs of a model."""
    options = options_for(sess_options)
    arrays = _core.read_inputs(file, _core.inputs_of(model, options), options)
    return {name: as_output(array, element) for name, (array, element) in arrays.items()}


def convert(
    model: File,
    output: File,
    *,
    precision: Literal["as_stored", "float16", "bfloat16"] = "as_stored",
    quantize: Literal["int8", "int4", "float8"] | None = None,
    calibrate: Inputs | Iterable[Inputs] = (),
    samples: Inputs | Iterable[Inputs] = (),
    exclude: Sequence[str] = (),
    convert_io: bool = False,
    block_size: int = 32,
    external_data: str = "",
    progress: Callable[[str, int, int], object] | None = None,
    sess_options: SessionOptions | None = None,
) -> Conversion:
    """Writes the model simplified, as ordinary ONNX. A failure leaves an old `output` whole.

    Args:
        model: An ONNX file.
        output: The file to write, which may be `model`.
        precision: "float16" is for the weights and the arithmetic, "bfloat16" for the weights.
        quantize: "int8" is static with `calibrate`, and dynamic without. "float8" needs it.
        calibrate: Real inputs. With float16, the steps that they overflow stay float32.
        samples: Inputs on which to measure the error. If the result is broken, nothing is written.
        exclude: The names of nodes to leave as they are.
        convert_io: Gives the inputs and outputs the half type too.
        block_size: How many 4-bit weights share a scale.
        external_data: A file for the weights, beside `output`. By default only above 2 GB.
        progress: Is called with the stage, how much of it is done, and its total.
        sess_options: Threads, custom operators, the memory limit and the external data's folder.
    """
    if quantize not in _CODE_TYPES:
        raise errors.InvalidArgument(
            f'quantize is {quantize!r}; it must be "int8", "int4", "float8" or None'
        )
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    given = [_sets(calibrate), _sets(samples)]
    options = _core.convert_options(
        precision_named(precision),
        convert_io,
        _CODE_TYPES.index(quantize),
        block_size,
        excluded,
        external_data,
        [inputs for sets in given for inputs in sets if isinstance(inputs, str | os.PathLike)],
    )
    calibration, compared = (_feeds(model, sets, sess_options) for sets in given)
    report_progress = progress or (lambda *_: None)
    forms = _core.convert(
        model, output, options, options_for(sess_options), calibration, compared, report_progress
    )
    conversion = parse_report(Conversion, forms)
    for message in conversion.warnings:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return conversion


def inspect(
    model: File,
    inputs: Inputs | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "cpu",
    sess_options: SessionOptions | None = None,
) -> Inspection:
    """What a model takes and gives, what is fused, and what a run costs. It runs nothing.

    Inputs that are not given are made up: with `shapes` by their names, or else with `dims` for
    the free axes, which are 1 by default.
    """
    trial = _trial(model, inputs, dims, shapes, device, sess_options)
    return parse_report(Inspection, _core.inspect(model, trial))


def verify(
    model: File,
    inputs: Inputs | None = None,
    *,
    against: File | None = None,
    tolerance: float | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "cpu",
    sess_options: SessionOptions | None = None,
) -> Verification:
    """Runs the plain graph beside the one that would run, and names the first node that goes wrong.

    `against` is a converted form of the model to check in its place, and `tolerance` the relative
    error that passes. The rest is as for `inspect`.
    """
    trial = _trial(model, inputs, dims, shapes, device, sess_options)
    return parse_report(Verification, _core.verify(model, trial, against, tolerance))


def profile(
    model: File,
    inputs: Inputs | None = None,
    *,
    runs: int = 0,
    trace: File | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "cpu",
    sess_options: SessionOptions | None = None,
) -> ProfileReport:
    """Times each node over `runs` runs, or about a second's worth.

    `trace` is where to write a trace that Perfetto opens. The rest is as for `inspect`.
    """
    trial = _trial(model, inputs, dims, shapes, device, sess_options)
    return parse_report(ProfileReport, _core.profile(model, trial, runs, trace))


def _sets(given: Inputs | Iterable[Inputs]) -> list[Inputs]:
    """A folder or a pattern stands for its files."""
    sets: list[Inputs] = []
    for each in [given] if isinstance(given, Mapping | str | os.PathLike) else given:
        sets += _core.sample_files(each) if isinstance(each, str | os.PathLike) else [each]
    return sets


def _feeds(
    model: File, sets: Sequence[Inputs], sess_options: SessionOptions | None
) -> list[dict[str, object]]:
    """In the form that the library takes."""
    declared = _core.inputs_of(model, options_for(sess_options)) if sets else []
    infos = {info.name: info for info in declared}
    feeds = []
    for inputs in sets:
        if not isinstance(inputs, Mapping | str | os.PathLike):
            raise errors.InvalidArgument(
                "inputs must be a file, or map the inputs' names to arrays"
            )
        arrays = inputs if isinstance(inputs, Mapping) else read_inputs(model, inputs, sess_options)
        for name in arrays.keys() - infos.keys():
            raise errors.InvalidArgument(f'the model has no input "{name}"; it takes {list(infos)}')
        feeds.append({name: as_container(infos[name], value) for name, value in arrays.items()})
    return feeds


def _trial(
    model: File,
    inputs: Inputs | None,
    dims: Mapping[str, int] | None,
    shapes: Mapping[str, Sequence[int]] | None,
    device: str,
    sess_options: SessionOptions | None,
) -> _core.Trial:
    feed = {} if inputs is None else _feeds(model, [inputs], sess_options)[0]
    return _core.trial(
        options_for(sess_options, device), feed, dict(dims or {}), dict(shapes or {})
    )
