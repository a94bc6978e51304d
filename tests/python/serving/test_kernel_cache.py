"""The kernel cache under real sessions. tests/cuda/kernel_cache_test.cpp needs no card."""

from concurrent.futures import ThreadPoolExecutor

import probes
from model_kinds import KINDS, save


def test_processes_share_it_and_outlive_its_damage(tmp_path, gpu):
    path = save(tmp_path, *KINDS["halves"]())

    def digest(cache):
        return probes.in_new_process(probes.digest_of_run, path, gpu, TENON_CACHE_DIR=str(cache))

    with ThreadPoolExecutor(4) as pool:
        expected, *others = pool.map(digest, 4 * [tmp_path])
    assert others == 3 * [expected]
    entries = {entry: entry.read_bytes() for entry in (tmp_path / "kernels").iterdir()}
    assert {entry.stat().st_mode & 0o777 for entry in entries} == {0o600}

    for entry, contents in entries.items():
        entry.write_bytes(contents[:-100] + 100 * b"\xff")
    assert digest(tmp_path) == expected
    assert not any(entry.read_bytes().endswith(100 * b"\xff") for entry in entries)
    # Not even root can make a folder below a file.
    assert digest(path / "home") == expected
