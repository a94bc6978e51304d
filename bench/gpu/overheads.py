"""What the GPU costs besides steady runs. Each measure needs a process of its own.

It takes a measure's name and a model of zoo/gpu_models.py, and prints JSON.
"""

import ctypes
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import tenon

SHAPE_COUNT = 200
STEADY_RUNS = 5
ALLOWED_SECONDS = 2e-3


def first_result(path: str) -> dict[str, float]:
    """From before the driver is loaded."""
    start = time.perf_counter()
    tenon.InferenceSession(path, device="cuda").run(None, {"x": np.full((1, 128), 1000)})
    return {"seconds": time.perf_counter() - start}


def used_device_bytes() -> int:
    driver = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    statuses = [
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0),
        driver.cuCtxSetCurrent(context),
        driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)),
    ]
    if any(statuses):
        raise RuntimeError(f"the driver answered {statuses}")
    return total.value - free.value


def new_shapes(path: str, only_largest: bool) -> dict[str, float]:
    """Lengths up to 512 at batch 8, or images up to 464 square at batch 8, in random order."""
    generator = np.random.default_rng(0)
    is_text = Path(path).stem.startswith("bert")
    shapes: list[tuple[int, ...]]
    if is_text:
        shapes = [(8, 512 - 2 * index) for index in range(SHAPE_COUNT)]
        values: Any = generator.integers(1000, 30000, shapes[0])
    else:
        shapes = [(8, 3, 464 - 2 * index, 464 - 2 * index) for index in range(SHAPE_COUNT)]
        values = generator.standard_normal(shapes[0]).astype(np.float16)
    memory = tenon.OrtValue.ortvalue_from_numpy(values, "cuda")
    before = used_device_bytes()
    session = tenon.InferenceSession(path, device="cuda")
    binding = session.io_binding()
    binding.bind_output("y", "cuda")

    def timed_run(shape: tuple[int, ...]) -> float:
        binding.bind_input("x", "cuda", 0, values.dtype, shape, memory.data_ptr())
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        return time.perf_counter() - start

    # The session's very first run belongs to the time to a first result.
    timed_run((1, 8) if is_text else (1, 3, 32, 32))
    extras = []
    noise = 0.0
    most_bytes = 0
    for index in [0] if only_largest else generator.permutation(SHAPE_COUNT):
        first, *later = [timed_run(shapes[index]) for _ in range(1 + STEADY_RUNS)]
        extras.append(first - statistics.median(later))
        # The second run records the graph. What the others vary by is the machine's doing.
        noise = max(noise, max(later[1:]) - statistics.median(later))
        most_bytes = max(most_bytes, used_device_bytes() - before)
    return {
        "median": statistics.median(extras),
        "worst": max(extras),
        "slow": sum(extra > ALLOWED_SECONDS for extra in extras),
        "noise": noise,
        "bytes": most_bytes,
    }


if __name__ == "__main__":
    measure, model = sys.argv[1:]
    is_first = measure == "first"
    print(json.dumps(first_result(model) if is_first else new_shapes(model, measure == "largest")))
