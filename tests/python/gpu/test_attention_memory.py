"""Every GPU attention kernel, with each operand in an allocation of its own and of its exact size.

A stray access then shows under `compute-sanitizer python -m pytest` on this file.
"""

import numpy as np
import pytest

import tenon
from bindings import bind_cache_in_place
from cached_attention import Case
from graphs import load

STEPS = [(1, [1, 700, 64]), (1, [2100]), (3, [130, 3]), (40, [40, 333]), (200, [200, 77, 391])]
FORMS = [
    {"depth": 128},
    {"depth": 128, "block_size": 64},
    {"depth": 40, "block_size": 16, "rotary_pairs": 8, "packed": True},
    {"depth": 256, "bias_shape": (1, 4), "sinks": True, "attributes": {"local_window_size": 100}},
]
SPOILED = {"block_col_indices": 10**6, "block_row_indices": -5, "key_total_sequence_lengths": 10**6}


@pytest.mark.parametrize("kernels", ["", "sm_80", "sm_75"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_kernels_stay_inside_their_operands(gpu, monkeypatch, kernels, form):
    monkeypatch.setenv("TENON_GPU_ISA", kernels)
    for tokens, lengths in STEPS:
        case = Case(tokens, lengths, max(lengths), **form)
        session = load(case.model(), gpu)
        binding, values = bind_cache_in_place(session, case, gpu)
        session.run_with_iobinding(binding)
        case.assert_right(binding.copy_outputs_to_cpu())
        for name in SPOILED if case.block_size else []:
            values[name].update_inplace(np.full_like(case.feed[name], SPOILED[name]))
            with pytest.raises(tenon.errors.InvalidArgument):
                session.run_with_iobinding(binding)
