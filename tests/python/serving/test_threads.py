"""Callers, workers, forks and signals."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import probes
import pytest
from model_kinds import KINDS, ROWS, network_to_train, save, weights
from probes import bits_of, first_rows, in_new_process

import tenon
from graphs import ints, load, make_model, normal
from tenon.training import Trainer

CALLERS = 16


@pytest.fixture
def paths(tmp_path):
    return [save(tmp_path, *make(), name) for name, make in KINDS.items()]


def at_once(call):
    barrier = threading.Barrier(CALLERS)

    def start(caller):
        barrier.wait()
        return call(caller)

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(start, range(CALLERS)))


class TestBits:
    @pytest.mark.parametrize("kind", KINDS)
    def test_sixteen_callers(self, device, kind):
        """They meet on a fresh session, with more shapes than it keeps plans for."""
        model, feed = KINDS[kind]()
        alone, shared = load(model, device, threads=3), load(model, device, threads=3)

        def call(session, caller):
            sizes = [ROWS, 1 + caller, 17 + caller, ROWS - caller, ROWS, ROWS]
            return [bits_of(session.run(None, first_rows(feed, rows))) for rows in sizes]

        found = at_once(lambda caller: call(shared, caller))
        assert found == [call(alone, caller) for caller in range(CALLERS)]

    def test_sixteen_bindings(self, device):
        model, feed = KINDS["encoder"]()
        session = load(model, device)

        def call(caller):
            binding = session.io_binding()
            binding.bind_output("y", device)
            binding.bind_cpu_input("x", feed["x"][caller:])
            for _ in range(3):
                session.run_with_iobinding(binding)
            return bits_of(binding.copy_outputs_to_cpu())

        expected = [bits_of(session.run(None, {"x": feed["x"][k:]})) for k in range(CALLERS)]
        assert at_once(call) == expected

    @pytest.mark.parametrize("kind", KINDS)
    def test_any_number_of_threads(self, extensions, kind):
        model, feed = KINDS[kind]()
        feeds = [first_rows(feed, 1), {name: np.concatenate([x, x]) for name, x in feed.items()}]
        sessions = [load(model, threads=threads) for threads in (1, 2, 3, 7)]
        first, *others = ([bits_of(each.run(None, feed)) for feed in feeds] for each in sessions)
        assert others == 3 * [first]

    def test_training_and_conversion_on_any_number_of_threads(self, tmp_path):
        model, feed = network_to_train(256)
        path = save(tmp_path, model, feed)

        def results(threads):
            trainer = Trainer(path, threads=threads)
            losses = [trainer.step(feed) for _ in range(2)]
            files = []
            for form in [{"quantize": "int4"}, {"quantize": "int8", "calibrate": {"x": feed["x"]}}]:
                options = tenon.SessionOptions(threads)
                tenon.convert(path, tmp_path / "out.onnx", **form, sess_options=options)
                files.append((tmp_path / "out.onnx").read_bytes())
            return losses, bits_of(trainer.weights().values()), files

        assert results(1) == results(2) == results(5)


class TestWorkers:
    def test_an_idle_process_uses_no_cpu(self, paths, device):
        seconds, wakeups = in_new_process(probes.activity_while_idle, paths, device)
        assert seconds < 0.02
        # The driver's own thread looks around ten times a second.
        assert wakeups == 0 or device == "cuda"

    def test_none_starts_under_an_affinity_mask_of_one_core(self, paths):
        pinned = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
        assert in_new_process(probes.threads_started, paths, launcher=pinned) == 0

    @pytest.mark.parametrize("cores", [1, 2])
    def test_they_follow_the_quota(self, tmp_path, paths, cores):
        """The quota is in a mock file, which the child alone sees in place of the real ones."""
        if len(os.sched_getaffinity(0)) < 2:
            pytest.skip("there is only one core")
        mock = tmp_path / "cgroup"
        for folder in [mock, mock / "cpu", mock / "cpu,cpuacct"]:
            folder.mkdir()
            (folder / "cpu.max").write_text(f"{cores}00000 100000\n")
        script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
        private = ["unshare", "--map-root-user", "--mount", "--propagation=private"]
        launcher = [*private, "sh", "-c", script, mock]
        if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
            pytest.skip("a process cannot have mounts of its own here")
        assert in_new_process(probes.threads_started, paths, launcher=launcher) == cores - 1


class TestFork:
    def test_amid_runs_and_loads(self, paths):
        # RE2 has locks of its own, which a fork does not wait for.
        paths = [path for path in paths if path.stem != "text"]
        assert in_new_process(probes.statuses_of_forks, paths, 12) == 12 * [0]

    def test_the_gpu_stays_with_the_parent(self, tmp_path, gpu):
        path = save(tmp_path, *KINDS["encoder"]())
        assert in_new_process(probes.status_of_fork_with_gpu, path) == [0, True]


def endless_loop():
    body = """y = Loop(n, "", x) <body = round (int64 i, bool c, float[4] h) => (bool d, g)
        { d = Identity(c) g = Tanh(h) }>"""
    return body, {"x": normal(4), "n": ints(1 << 60)}, {}


def one_step(dtype, operator, shape, constants):
    """It takes half a minute or more. With `n` at 1, its input has a single row."""
    body = f"e = Tile(x, n) y = {operator}"
    feed = {"x": normal(*shape).astype(dtype), "n": ints([1000] + [1] * (len(shape) - 1))}
    return body, feed, {name: array.astype(dtype) for name, array in constants.items()}


def convolution(dtype):
    operator = "Conv<pads=[45,45,45,45]>(e, w)"
    return one_step(dtype, operator, (1, 16, 12, 12), {"w": weights(32, 16, 91, 91)})


LONG_RUNS = {
    "loop": endless_loop,
    "convolution": lambda: convolution(np.float32),
    "reference kernel": lambda: convolution(np.float64),
    "recurrence": lambda: one_step(
        np.float32,
        "RNN<hidden_size=2048>(e, w, r)",
        (25, 1, 4),
        {"w": weights(1, 2048, 4), "r": weights(1, 2048, 2048)},
    ),
}


class TestSignals:
    def check_ctrl_c(self, folder, name, *how):
        body, feed, constants = LONG_RUNS[name]()
        path = save(folder, make_model(body, feed, constants), feed)
        seconds, works = in_new_process(probes.interrupt, path, *how, timeout=120)
        assert seconds < 3
        assert works

    @pytest.mark.parametrize("is_bound", [False, True])
    def test_ctrl_c_stops_a_loop(self, tmp_path, device, is_bound):
        self.check_ctrl_c(tmp_path, "loop", device, 2, is_bound)

    @pytest.mark.parametrize(
        ("name", "threads"),
        [("convolution", 1), ("convolution", 2), ("reference kernel", 2), ("recurrence", 1)],
    )
    def test_ctrl_c_stops_one_long_step(self, tmp_path, name, threads):
        self.check_ctrl_c(tmp_path, name, "cpu", threads, False)

    def test_a_handler_that_returns_lets_the_run_go_on(self, tmp_path):
        rounds = """y = Loop(n, "", x) <body = b (int64 i, bool c, float[?,256] h) => (bool d, g)
            { d = Identity(c) t = Transpose(h) s = MatMul(t, h) p = MatMul(h, s) g = Sin(p) }>"""
        feed = {"x": normal(512, 256), "n": ints(1)}
        path = save(tmp_path, make_model(rounds, feed), feed)
        calls, is_right = in_new_process(probes.run_beside_handler, path)
        # One call may come after the run.
        assert calls > 1
        assert is_right
