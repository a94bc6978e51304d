"""Convolution, pooling, and reading an image between its pixels."""

import functools
import itertools
import math
import operator
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import rewrites, translates, working_type

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2
#: Keys's parameter of cubic interpolation.
_CUBIC = -0.75


def _per_axis(values: list[Any], axes: int) -> list[int]:
    return [int(each) for each in values] * (axes if len(values) == 1 else 1)


@translates("convolution")
def convolution(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> str:
    axes = x.ndim - 2
    window: dict[str, Any] = {
        "strides": _per_axis(strides, axes),
        "pads": _per_axis(pads, axes) * 2,
        "dilations": _per_axis(dilations, axes),
        "group": int(groups),
    }
    if is_transposed and any(map(operator.ge, _per_axis(output_padding, axes), window["strides"])):
        raise UnsupportedFormError("with an output_padding that is not below its stride")
    if is_transposed:
        return graph.add(
            "ConvTranspose",
            x,
            filters,
            bias,
            output_padding=_per_axis(output_padding, axes),
            **window,
        )
    return graph.add("Conv", x, filters, bias, **window)


def _pool(graph: Graph, name: str, count: int, axes: int, x: Tensor, **window: Any) -> str:
    """The last of `count` outputs. `x` may lack the batch's axis."""
    image = graph.read(x) if x.ndim == axes + 2 else graph.reshape(x, [1, *x.shape])
    return graph.add_many(name, count, image, **window)[-1]


def _pool_window(
    axes: int, kernel: list[int], strides: list[int], pads: list[int], ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel_shape": _per_axis(kernel, axes),
        "strides": _per_axis(strides or kernel, axes),
        "pads": _per_axis(pads or [0], axes) * 2,
        "ceil_mode": int(ceil_mode),
    }


def max_pool(
    axes: int,
    graph: Graph,
    out: Any,
    x: Tensor,
    kernel: list[int],
    strides: Any = (),
    pads: Any = (),
    dilations: Any = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    window = _pool_window(axes, kernel, strides, pads, ceil_mode)
    window["dilations"] = _per_axis(dilations, axes)
    # Apart, so that the places are found only if they are read. PyTorch counts them in each plane.
    largest, places = (_pool(graph, "MaxPool", count, axes, x, **window) for count in (1, 2))
    places = graph.add("Mod", places, graph.cast(math.prod(x.shape[-axes:]), torch.int64))
    return [graph.reshape(each, out[0].shape) for each in (largest, places)]


def average_pool(
    axes: int,
    graph: Graph,
    out: Tensor,
    x: Tensor,
    kernel: list[int],
    strides: Any = (),
    pads: Any = (),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> str:
    if divisor is not None:
        raise UnsupportedFormError("with divisor_override")
    window = _pool_window(axes, kernel, strides, pads, ceil_mode)
    means = _pool(graph, "AveragePool", 1, axes, x, count_include_pad=int(counts_padding), **window)
    return graph.reshape(means, out.shape)


for _axes in (2, 3):
    translates(f"max_pool{_axes}d_with_indices")(functools.partial(max_pool, _axes))
    translates(f"avg_pool{_axes}d")(functools.partial(average_pool, _axes))


@translates("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(graph: Graph, out: Tensor, x: Tensor, sizes: list[int]) -> Any:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if any(whole % size != 0 for whole, size in pairs):
        return NotImplemented
    return average_pool(len(sizes), graph, out, x, [whole // size for whole, size in pairs])


def _adaptive_windows(x: Tensor, axis: int, count: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of [count, taps]: the pixels of each window, with the last one repeated to fill
    its row, and which of them are no repeats."""
    length = x.shape[axis]
    numbers = torch.arange(count, device=x.device)[:, None]
    ends = ((numbers + 1) * length + count - 1) // count
    taps = torch.arange((length + count - 1) // count + 1, device=x.device)
    pixels = numbers * length // count + taps
    return pixels.minimum(ends - 1), pixels < ends


def _in_windows(x: Tensor, axis: int, pixels: Tensor) -> Tensor:
    """The taps become the axis at the negative `axis`, after that of the windows."""
    return x.index_select(axis, pixels.flatten()).unflatten(axis, pixels.shape)


@rewrites("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def average_uneven_windows(x: Tensor, sizes: list[int]) -> Tensor:
    means = x.to(working_type(x.dtype))
    for axis, count in enumerate(sizes, -len(sizes)):
        pixels, counts = _adaptive_windows(means, axis, count)
        counts = counts[(..., *[None] * (-1 - axis))]
        means = torch.where(counts, _in_windows(means, axis, pixels), 0).sum(axis) / counts.sum(1)
    return means.to(x.dtype)


@rewrites("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """From the last axis to the first, so that of those that tie, the first in memory wins."""
    plane = x.shape[-len(sizes) :]
    places = torch.arange(math.prod(plane), device=x.device).reshape(plane).expand(x.shape)
    for axis in range(-1, -1 - len(sizes), -1):
        pixels, _ = _adaptive_windows(x, axis, sizes[axis])
        x, taps = _in_windows(x, axis, pixels).max(axis)
        places = _in_windows(places, axis, pixels).gather(axis, taps.unsqueeze(axis)).squeeze(axis)
    return x, places


def _resize(graph: Graph, out: Tensor, x: Tensor, scales: Any, **method: Any) -> str:
    """A scale that is given decides where pixels fall, and not the ratio of the sizes."""
    if not x.is_floating_point() and "mode" in method:
        raise UnsupportedFormError(f"on {x.dtype}")
    if all(scale == int(scale) for scale in scales or ()):
        return graph.add("Resize", x, None, None, graph.shape(out.shape), **method)
    factors = graph.constant([1.0, 1.0, *map(float, scales)], torch.float32)
    return graph.reshape(graph.add("Resize", x, None, factors, **method), out.shape)


@translates("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
def upsample_nearest(graph: Graph, out: Tensor, x: Tensor, _sizes: Any, scales: Any) -> str:
    method = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(graph, out, x, scales, **method)


def _interpolate(
    mode: str, graph: Graph, out: Tensor, x: Tensor, _sizes: Any, aligns_corners: bool, scales: Any
) -> str:
    mapping = "align_corners" if aligns_corners else "half_pixel"
    scales = None if aligns_corners else scales
    return _resize(graph, out, x, scales, mode=mode, coordinate_transformation_mode=mapping)


translates("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(
    functools.partial(_interpolate, "linear")
)
translates("upsample_bicubic2d")(functools.partial(_interpolate, "cubic"))


@translates("grid_sampler_2d", "grid_sampler_3d")
def sample_without_gradient(
    graph: Graph, out: Tensor, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool
) -> Any:
    # ONNX's cubic mode holds the point within the image, and PyTorch's each of its taps.
    if graph.varies(x) or graph.varies(grid) or mode != _BILINEAR:
        return NotImplemented
    outside = ("zeros", "border", "reflection")[padding]
    return graph.add("GridSample", x, grid, padding_mode=outside, align_corners=int(aligns))


@rewrites("grid_sampler_2d", "grid_sampler_3d")
def sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    """A weighted sum of whole pixels, each of which is gathered with all its channels."""
    dtype = working_type(x.dtype)
    batch, channels, *sizes = x.shape
    pixels = x.movedim(1, -1).reshape(-1, channels)
    axes = [
        _taps(grid[..., -1 - axis].to(dtype), size, mode, padding, aligns)
        for axis, size in enumerate(sizes)
    ]
    total: Any = 0
    for taps in itertools.product(*axes):
        rows = torch.arange(batch, device=x.device)[(..., *[None] * len(sizes))]
        for size, (place, _, _) in zip(sizes, taps, strict=True):
            rows = rows * size + place
        is_inside = functools.reduce(torch.logical_and, [each[1] for each in taps])
        weights = functools.reduce(operator.mul, [each[2] for each in taps])
        picked = pixels.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        total = total + torch.where(is_inside[..., None], picked * weights[..., None], 0)
    return torch.movedim(total, -1, 1).to(x.dtype)


def _taps(
    point: Tensor, size: Any, mode: int, padding: int, aligns: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis. Each has a pixel, whether that is in the image, and its weight."""
    point = (point + 1) / 2 * (size - 1) if aligns else ((point + 1) * size - 1) / 2
    if mode == _NEAREST:
        taps = [(_folded(point, size, padding, aligns).round(), torch.ones_like(point))]
    elif mode == _BILINEAR:
        point = _folded(point, size, padding, aligns)
        low = point.floor()
        taps = [(low, low + 1 - point), (low + 1, point - low)]
    else:
        low = point.floor()
        near = [((_CUBIC + 2) * t - _CUBIC - 3) * t * t + 1 for t in (point - low, low + 1 - point)]
        far = [_CUBIC * (((t - 5) * t + 8) * t - 4) for t in (point - low + 1, low + 2 - point)]
        weights = enumerate([far[0], *near, far[1]], -1)
        taps = [(_folded(low + step, size, padding, aligns), each) for step, each in weights]
    insides = [(place >= 0) & (place < size) for place, _ in taps]
    return [
        (torch.where(is_inside, place, 0).long(), is_inside, weight)
        for (place, weight), is_inside in zip(taps, insides, strict=True)
    ]


def _folded(point: Tensor, size: Any, padding: int, aligns: bool) -> Tensor:
    """Brings it into the image. On a border it has no gradient."""
    if padding == _ZEROS:
        return point
    if padding == _REFLECTION and size > 1:
        start, span = (0, size - 1) if aligns else (-0.5, size)
        distance = torch.where(point < start, start - point, point - start)
        extra = distance.fmod(span)
        point = torch.where((distance / span).floor() % 2 == 0, extra, span - extra) + start
    return torch.where(point <= 0, 0, torch.where(point >= size - 1, size - 1, point))
