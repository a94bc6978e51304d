"""Steps on [batch, channels, spatial...], and on signals."""

import numpy as np

from sketches.sketch import step

IMAGES = (3, 4, 4, 5)


def window(g, x):
    """The attributes of a window that fits the padded image, and is never all in the padding."""
    spatial = x.shape[2:]
    kernel = [g.number(1, min(size, 3)) for size in spatial]
    dilations = [
        g.pick(1, 2) if size >= 2 * k - 1 else 1 for size, k in zip(spatial, kernel, strict=True)
    ]
    return {
        "kernel_shape": kernel,
        "dilations": dilations,
        "strides": g.numbers(1, 2, len(spatial)),
        "pads": [g.number(0, k - 1) for k in kernel * 2],
    }


def divisor(g, size):
    return g.pick(*[n for n in range(1, size + 1) if size % n == 0])


def any_batch(g, x):
    """The image, or now and then none of its batch."""
    return x if g.number(0, 9) else g.node("Slice", x, g.ints([0]), g.ints([0]))


@step(IMAGES, empty=False)
def convolution(g, x):
    attributes = window(g, x)
    groups = g.pick(1, divisor(g, x.shape[1]))
    filters = groups * g.number(1, 5)
    weights = g.operand(filters, x.shape[1] // groups, *attributes["kernel_shape"], scale=0.3)
    return g.node(
        "Conv", any_batch(g, x), weights, g.maybe(g.operand(filters)), group=groups, **attributes
    )


@step(IMAGES, empty=False)
def transposed_convolution(g, x):
    attributes = window(g, x)
    groups = g.pick(1, divisor(g, x.shape[1]))
    filters = g.number(1, 3)
    return g.node(
        "ConvTranspose",
        any_batch(g, x),
        g.operand(x.shape[1], filters, *attributes["kernel_shape"], scale=0.3),
        g.maybe(g.operand(groups * filters)),
        group=groups,
        output_padding=[g.number(0, stride - 1) for stride in attributes["strides"]],
        **attributes,
    )


@step([4], empty=False)
def deformable_convolution(g, x):
    attributes = window(g, x)
    weights = g.operand(3, x.shape[1], *attributes["kernel_shape"], scale=0.3)
    plain = g.node("Conv", x, weights, **attributes)
    groups = divisor(g, x.shape[1])
    taps = groups * int(np.prod(attributes["kernel_shape"]))
    offsets = g.operand(x.shape[0], 2 * taps, *plain.shape[2:])
    mask = g.maybe(g.operand(x.shape[0], taps, *plain.shape[2:]))
    return g.node(
        "DeformConv",
        x,
        weights,
        offsets,
        g.maybe(g.operand(3)),
        mask,
        offset_group=groups,
        **attributes,
    )


@step(IMAGES, empty=False)
def pool(g, x):
    name, extra = g.pick(
        ("MaxPool", {}),
        ("AveragePool", {"count_include_pad": g.flag()}),
        ("LpPool", {"p": g.number(1, 3)}),
    )
    attributes = window(g, x)
    return g.node(
        name,
        any_batch(g, x),
        ceil_mode=int(max(attributes["dilations"]) == 1) * g.flag(),
        **attributes,
        **extra,
    )


@step(IMAGES, empty=False)
def global_pool(g, x):
    return g.node(g.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), any_batch(g, x))


@step(IMAGES, empty=False)
def unpool(g, x):
    kernel = [g.number(1, min(size, 2)) for size in x.shape[2:]]
    attributes = {"kernel_shape": kernel, "strides": kernel}
    indices = g.nodes(2, "MaxPool", g.operand(*x.shape), **attributes)[1]
    return g.node(
        "MaxUnpool",
        g.node("AveragePool", x, **attributes),
        indices,
        g.node("Shape", x),
        **attributes,
    )


@step(IMAGES, empty=False)
def image_norm(g, x):
    channels = x.shape[1]
    inputs = [any_batch(g, x), g.operand(channels), g.operand(channels)]
    name = g.pick("InstanceNormalization", "GroupNormalization", "BatchNormalization")
    if name == "BatchNormalization":
        inputs += [g.operand(channels), g.uniform(0.5, 2, channels)]
    groups = divisor(g, channels) if name == "GroupNormalization" else None
    return g.node(name, *inputs, epsilon=0.125, num_groups=groups)


@step(IMAGES, empty=False)
def plain_norm(g, x):
    if g.flag():
        return g.node(
            "LRN", any_batch(g, x), size=g.number(1, 5), alpha=0.5, beta=g.pick(0.75, 1.5)
        )
    # The noise keeps the divisor away from 0.
    x = g.node("Concat", x, g.uniform(9, 10, *x.shape), axis=-1)
    if g.flag():
        return g.node("LpNormalization", x, p=g.number(1, 2))
    return g.node("MeanVarianceNormalization", x, axes=[0, x.rank - 1])


@step(range(1, 6), empty=False)
def resize(g, x):
    axes = sorted({g.axis(x) % x.rank for _ in range(2)})
    mode = g.pick("nearest", "linear", "cubic")
    return g.node(
        *("Resize", x, None, None, g.ints(g.numbers(1, 9, len(axes)))),
        axes=axes,
        mode=mode,
        antialias=g.flag() if mode != "nearest" else None,
        exclude_outside=g.flag() if mode == "cubic" else None,
        nearest_mode=g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        coordinate_transformation_mode=g.pick(
            "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"
        ),
    )


@step([4, 4, 5], empty=False)
def grid_sample(g, x):
    spatial = x.rank - 2
    if g.flag():
        grid = g.uniform(-1.5, 1.5, x.shape[0], *g.numbers(1, 4, spatial), spatial)
    else:
        size = g.ints([x.shape[0], 1, *g.numbers(2, 4, spatial)])
        grid = g.node(
            "AffineGrid",
            g.operand(x.shape[0], spatial, spatial + 1, scale=0.5),
            size,
            align_corners=g.flag(),
        )
    return g.node(
        *("GridSample", x, grid),
        mode=g.pick("linear", "nearest", "cubic"),
        padding_mode=g.pick("zeros", "border", "reflection"),
        align_corners=g.flag(),
    )


@step([4], empty=False)
def regions(g, x):
    count = g.number(0, 3)
    boxes = g.given(np.sort(g.random.uniform(0, 4, (count, 4))))
    return g.node(
        *("RoiAlign", x, boxes, g.ints(g.numbers(0, x.shape[0] - 1, count))),
        mode=g.pick("avg", "max"),
        output_height=g.number(1, 3),
        output_width=g.number(1, 3),
        sampling_ratio=g.number(0, 2),
    )


@step([4])
def blocks(g, x):
    common = int(np.gcd(*x.shape[2:]))
    if g.flag():
        return g.node(
            "SpaceToDepth", x, blocksize=divisor(g, common or 2), mode=g.pick("DCR", "CRD")
        )
    size = 2 if x.shape[1] % 4 == 0 else 1
    return g.node("DepthToSpace", x, blocksize=size, mode=g.pick("DCR", "CRD"))


@step(range(1, 6))
def centre(g, x):
    return g.node("CenterCropPad", x, g.ints([g.number(1, 9)]), axes=[g.axis(x)])


@step([3], empty=False)
def columns_to_image(g, x):
    block = [divisor(g, x.shape[1]), 1]
    rows = divisor(g, x.shape[2])
    stride = g.number(1, 2)
    image = [(rows - 1) * stride + block[0], x.shape[2] // rows]
    return g.node("Col2Im", x, g.ints(image), g.ints(block), strides=[stride, 1])


@step([2, 3, 4], empty=False)
def fourier(g, x):
    signal = x if x.rank > 2 and x.shape[-1] <= 2 else g.node("Unsqueeze", x, g.ints([-1]))
    axis = g.ints(g.number(0, signal.rank - 2))
    inverse = g.flag()
    onesided = g.flag() if signal.shape[-1] == 1 and not inverse else 0
    return g.node(
        "DFT", signal, g.maybe(g.ints(g.number(1, 20))), axis, inverse=inverse, onesided=onesided
    )


@step([2], empty=False)
def spectrogram(g, x):
    length = g.ints(g.number(1, x.shape[1]))
    taper = g.node(
        "CastLike", g.node(g.pick("HannWindow", "HammingWindow", "BlackmanWindow"), length), x
    )
    signal = g.node("Unsqueeze", x, g.ints([-1]))
    return g.node("STFT", signal, g.ints(g.number(1, 3)), g.maybe(taper), length, onesided=g.flag())
