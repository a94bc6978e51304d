"""In a process of its own: first_result.py RUNTIME MODEL FEED.npz THREADS

Prints the seconds from the file to the first result, and the process's peak memory in bytes.
"""

import importlib
import re
import sys
import time
from pathlib import Path

import numpy as np


def main(runtime_name: str, model: str, feed_file: str, threads: str) -> None:
    runtime = importlib.import_module(runtime_name)
    feed = dict(np.load(feed_file))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    start = time.perf_counter()
    session = runtime.InferenceSession(model, options)
    session.run(None, feed)
    seconds = time.perf_counter() - start
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, int(kilobytes) * 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
