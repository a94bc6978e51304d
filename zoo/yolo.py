"""A detector with the layers and the sizes of the nano models of the YOLO family."""

from typing import Any

import torch
from torch import nn

#: The channels at strides 2 to 32.
WIDTHS = (16, 32, 64, 128, 256)
CLASSES = 80
#: Each side of a box is a distribution over this many distances.
BINS = 16


def _unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _SplitStage(nn.Module):  # type: ignore[misc]
    """Half of the channels go through bottlenecks, and the result of each joins the output."""

    def __init__(self, inputs: int, outputs: int, depth: int, has_shortcuts: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.has_shortcuts = has_shortcuts
        self.enter = _unit(inputs, outputs)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(depth)
        )
        self.leave = _unit((2 + depth) * half, outputs)

    def forward(self, x: Any) -> Any:
        x = self.enter(x)
        parts = list(x.split(int(x.shape[1]) // 2, 1))
        for bottleneck in self.bottlenecks:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.has_shortcuts else result)
        return self.leave(torch.cat(parts, 1))


class _PoolPyramid(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = _unit(width, width // 2)
        self.leave = _unit(2 * width, width)

    def forward(self, x: Any) -> Any:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def _head(inputs: int, width: int) -> Any:
    return nn.Sequential(
        _unit(inputs, width, 3), _unit(width, width, 3), nn.Conv2d(width, width, 1)
    )


def _doubled(x: Any) -> Any:
    return nn.functional.interpolate(x, scale_factor=2)


class Yolo(nn.Module):  # type: ignore[misc]
    """Gives [batch, 4 + CLASSES, anchors]: the distances to a box's sides, and its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _unit(3, WIDTHS[0], 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(inputs, outputs, 3, 2), _SplitStage(outputs, outputs, depth, True))
            for inputs, outputs, depth in zip(WIDTHS, WIDTHS[1:], (1, 2, 2, 1), strict=False)
        )
        fine, middle, coarse = WIDTHS[2:]
        self.pyramid = _PoolPyramid(coarse)
        self.up_to_middle = _SplitStage(coarse + middle, middle, 1, False)
        self.up_to_fine = _SplitStage(middle + fine, fine, 1, False)
        self.halve = nn.ModuleList(_unit(width, width, 3, 2) for width in (fine, middle))
        self.down_to_middle = _SplitStage(fine + middle, middle, 1, False)
        self.down_to_coarse = _SplitStage(middle + coarse, coarse, 1, False)
        self.boxes = nn.ModuleList(_head(width, 4 * BINS) for width in WIDTHS[2:])
        self.scores = nn.ModuleList(_head(width, CLASSES) for width in WIDTHS[2:])
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)

    def forward(self, image: Any) -> Any:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        coarse = self.pyramid(levels[4])
        middle = self.up_to_middle(torch.cat([_doubled(coarse), levels[3]], 1))
        fine = self.up_to_fine(torch.cat([_doubled(middle), levels[2]], 1))
        middle = self.down_to_middle(torch.cat([self.halve[0](fine), middle], 1))
        coarse = self.down_to_coarse(torch.cat([self.halve[1](middle), coarse], 1))
        cells = [
            torch.cat([boxes(level), scores(level)], 1).flatten(2)
            for level, boxes, scores in zip(
                [fine, middle, coarse], self.boxes, self.scores, strict=True
            )
        ]
        sides, scores = torch.cat(cells, 2).split([4 * BINS, CLASSES], 1)
        bins = sides.reshape(sides.shape[0], 4, BINS, -1).transpose(1, 2).softmax(1)
        return torch.cat([self.expectation(bins)[:, 0], scores.sigmoid()], 1)
