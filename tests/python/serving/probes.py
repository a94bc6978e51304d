"""Measurements that need a process to themselves. `in_new_process(probe, ...)` takes one.

This file imports little, so that such a process starts quickly and holds little.
"""

import ctypes
import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np

import tenon
from tenon.training import Trainer


def in_new_process(probe, *arguments, launcher=(), timeout=600, **environment):
    command = [*launcher, sys.executable, __file__, probe.__name__]
    output = subprocess.check_output(
        [*map(str, command), json.dumps(arguments, default=str)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        timeout=timeout,
    )
    return json.loads(output)


def open_session(path, device="cpu", threads=2):
    return tenon.InferenceSession(path, tenon.SessionOptions(threads), device=device)


def feed_of(path):
    return pickle.loads(Path(path).with_suffix(".feed").read_bytes())


def first_rows(feed, rows):
    return {name: array[:rows] for name, array in feed.items()}


def bits_of(outputs):
    return [
        (each.shape, each.tolist() if each.dtype.hasobject else each.tobytes()) for each in outputs
    ]


def status_bytes(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024


def heap_bytes():
    """What malloc has handed out and not got back. Unlike resident memory, it is exact."""

    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    counts = mallinfo().counts
    mapped, in_use = counts[4], counts[7]
    return mapped + in_use


def gpu_bytes():
    """In use on card 0."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def holdings(device):
    gc.collect()
    return {
        "heap": heap_bytes(),
        "resident": status_bytes("RssAnon"),
        "peak": status_bytes("VmHWM"),
        "gpu": gpu_bytes() if device == "cuda" else 0,
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
    }


def growth_since(before, device):
    return {key: value - before[key] for key, value in holdings(device).items()}


def digest_of_run(path, device):
    return zlib.crc32(open_session(path, device).run(None, feed_of(path))[0].tobytes())


# Memory


def holdings_after_runs(path, device, random_runs):
    """The largest shape ends the runs, whether or not random ones came first."""
    session, feed = open_session(path, device), feed_of(path)
    most = len(next(iter(feed.values())))
    for rows in np.random.default_rng(0).integers(1, most + 1, random_runs):
        session.run(None, first_rows(feed, rows))
    for _ in range(3):
        session.run(None, feed)
    return holdings(device)


def resident_after_a_large_request(path):
    """Before it, right after it, and after many small ones."""
    session, feed = open_session(path), feed_of(path)
    sizes = []
    for rows, runs in [(1, 1), (None, 1), (1, 2100)]:
        for _ in range(runs):
            session.run(None, first_rows(feed, rows))
        sizes.append(status_bytes("RssAnon"))
    return sizes


def use_and_free(path, device):
    feed = first_rows(feed_of(path), 8)
    if "target" in feed:
        Trainer(path, device=device, threads=2).step(feed)
        tenon.convert(path, path + ".int8", quantize="int8")
        return
    session = open_session(path, device)
    session.run(None, feed)
    failures = [lambda: session.run(None, {}), lambda: open_session(Path(path).read_bytes()[:-9])]
    for failure in failures:
        try:
            failure()
        except tenon.errors.Error:
            continue
        raise AssertionError("it did not fail")


def growth_over_loads(paths, device, loads):
    for path in 5 * paths:
        use_and_free(path, device)
    holdings(device)
    before = holdings(device)
    heaps = [heap_bytes()]
    for _ in range(4):
        for index in range(loads // 4):
            use_and_free(paths[index % len(paths)], device)
        heaps.append(holdings(device)["heap"])
    # A leak shows in every quarter, and a table of Python's that doubles in only one.
    return growth_since(before, device) | {"heap": 4 * int(np.diff(heaps).min())}


def cost_of_sessions(path, device):
    """What a first session adds, what each of eight more does, and what is left without any."""

    def held():
        ctypes.CDLL(None).malloc_trim(0)
        return holdings(device)["gpu" if device == "cuda" else "resident"]

    open_session(path, device)
    before = held()
    sessions = [open_session(path, device)]
    first = held()
    sessions += [open_session(path, device) for _ in range(8)]
    further = (held() - first) / 8
    sessions.clear()
    return first - before, further, held() - before


def peak_under_limit(path, limit):
    """The error of a run, and how far the peak of resident memory rose until then."""
    feed = feed_of(path)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    try:
        tenon.InferenceSession(path, tenon.SessionOptions(2, memory_limit=limit)).run(None, feed)
    except tenon.errors.RuntimeException as error:
        return str(error), status_bytes("VmHWM") - before
    return "", status_bytes("VmHWM") - before


# Threads


def threads_started(paths):
    before = len(os.listdir("/proc/self/task"))
    for path in paths:
        open_session(path, threads=0).run(None, feed_of(path))
    return len(os.listdir("/proc/self/task")) - before


def activity_while_idle(paths, device):
    """The CPU time of half a second, and how often the threads other than this one woke in it."""

    def wakeups():
        others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        texts = [Path(f"/proc/self/task/{task}/status").read_text() for task in others]
        return sum(int(text.split("voluntary_ctxt_switches:")[1].split()[0]) for text in texts)

    sessions = [open_session(path, device, 4) for path in paths]
    for path, session in zip(paths, sessions, strict=True):
        session.run(None, feed_of(path))
        done = threading.Event()
        session.run_async(None, feed_of(path), lambda _, event, __: event.set(), done)
        done.wait()
    time.sleep(0.5)
    woken, start = wakeups(), time.process_time()
    time.sleep(0.5)
    return time.process_time() - start, wakeups() - woken


def status_of_child(check):
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return os.wait()[1]


def statuses_of_forks(paths, forks):
    """Forks while other threads plan, run, load and free, and checks each model in the child."""
    options = tenon.SessionOptions(3, memory_limit=1 << 30)
    feeds = [feed_of(path) for path in paths]
    sessions = [tenon.InferenceSession(path, options) for path in paths]
    expected = [bits_of(each.run(None, feed)) for each, feed in zip(sessions, feeds, strict=True)]
    done = threading.Event()

    def keep_busy(seed):
        for rows in np.random.default_rng(seed).integers(1, 50, 10**6):
            if done.is_set():
                return
            index = rows % len(paths)
            session = sessions[index] if seed else open_session(paths[index])
            session.run(None, first_rows(feeds[index], rows))

    def check():
        old = [bits_of(each.run(None, feed)) for each, feed in zip(sessions, feeds, strict=True)]
        sessions.clear()
        return old == expected and bits_of(open_session(paths[0]).run(None, feeds[0])) == old[0]

    threads = [threading.Thread(target=keep_busy, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    statuses = [status_of_child(check) for _ in range(forks)]
    done.set()
    return statuses


def status_of_fork_with_gpu(path):
    """The child hears why it cannot use the GPU, frees the session, and runs on the CPU."""
    sessions, feed = [open_session(path, "cuda")], feed_of(path)
    expected = bits_of(sessions[0].run(None, feed))

    def check():
        try:
            sessions[0].run(None, feed)
        except tenon.errors.EPFail as error:
            message = str(error)
        sessions.clear()
        return "forked" in message and open_session(path).run(None, feed)

    return status_of_child(check), bits_of(sessions[0].run(None, feed)) == expected


def interrupt(path, device, threads, is_bound):
    """The CPU time from Ctrl-C to its exception, and whether a small run is as it was before."""
    session, feed = open_session(path, device, threads), feed_of(path)
    small = feed | {"n": np.ones_like(feed["n"])}
    expected = bits_of(session.run(None, small))
    binding = session.io_binding()
    binding.bind_output("y")
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    sent = []

    def press():
        start = time.process_time()
        while time.process_time() < start + 0.1:
            time.sleep(0.01)
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    # A process that was started in the background ignores it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()
    try:
        session.run_with_iobinding(binding) if is_bound else session.run(None, feed)
    except KeyboardInterrupt:
        return time.process_time() - sent[0], bits_of(session.run(None, small)) == expected
    raise AssertionError("the run ended by itself")


def run_beside_handler(path):
    """How often a handler that runs the model itself was called, and if the result is right."""
    session, feed = open_session(path), feed_of(path)
    other = {"x": -feed["x"], "n": feed["n"].copy()}
    seconds = 0
    while seconds < 0.5:
        feed["n"] *= 2
        start = time.process_time()
        expected = bits_of(session.run(None, feed))
        seconds = time.process_time() - start
    calls = []

    def handle(_signal, _frame):
        session.run(None, other)
        calls.append(None)
        signal.setitimer(signal.ITIMER_REAL, 0.02)

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    found = session.run(None, feed)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return len(calls), bits_of(found) == expected


# Growth


def cost_of_graph(path, device, task):
    """The CPU time and the memory of a task, on a small stack. A run saves its first output."""
    report = {}

    def load_and_run():
        session = open_session(path, device, 1)
        feed = {each.name: np.ones((2, 4), np.float32) for each in session.get_inputs()}
        np.save(path + ".npy", session.run([each.name for each in session.get_outputs()], feed)[0])

    def train():
        ones = np.ones((2, 4), np.float32)
        Trainer(path, "mean_squared_error", threads=1).step({"v0": ones, "target": ones})

    def measure():
        tasks = {
            "run": load_and_run,
            "train": train,
            "convert": lambda: tenon.convert(path, path + ".half", precision="float16"),
            "inspect": lambda: tenon.inspect(path, device="cuda"),
            "verify": lambda: tenon.verify(path),
        }
        peak, start = status_bytes("VmHWM"), time.thread_time()
        tasks[task]()
        report.update(seconds=time.thread_time() - start, bytes=status_bytes("VmHWM") - peak)

    if device == "cuda":
        tenon.OrtValue.ortvalue_from_shape_and_type([1], np.float32, device)
    # A walk that recursed would have some 10 bytes for each of 100,000 nodes.
    threading.stack_size(1 << 20)
    thread = threading.Thread(target=measure)
    thread.start()
    thread.join()
    return report["seconds"], report["bytes"]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
