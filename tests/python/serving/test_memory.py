"""Memory follows the request at hand: not the history of shapes, of loads or of the file."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import probes
import pytest
from model_kinds import KINDS, WITH_WEIGHTS, batched, network_to_train, save, weights
from probes import bits_of, first_rows, in_new_process

import tenon
from command import tenon_command
from graphs import floats, ints, load, make_model, normal
from tenon.errors import InvalidArgument, RuntimeException
from tenon.training import Trainer

MB = 1 << 20
slow = pytest.mark.models


def limited(model, limit, device="cpu"):
    options = tenon.SessionOptions(2, memory_limit=limit)
    return tenon.InferenceSession(model.SerializeToString(), options, device=device)


def widening(rows, depth=1):
    """It works on 4 KB a row several times over, and takes and gives little."""
    body = "e = Expand(x, wide) s = Softmax(e) t = CumSum(s, one) y = ReduceMax(t, last)"
    constants = {"wide": ints([1, 1024]), "one": ints(1), "last": ints([-1])}
    return batched(body, normal(rows, depth), constants)


class TestHistory:
    def check_random_shapes(self, path, device):
        alone = in_new_process(probes.holdings_after_runs, path, device, 0)
        after = in_new_process(probes.holdings_after_runs, path, device, 10_000)
        for key in ["resident", "peak", "gpu"]:
            assert after[key] <= 1.1 * alone[key], key

    def test_random_shapes(self, tmp_path, device):
        self.check_random_shapes(save(tmp_path, *KINDS["halves"]()), device)

    @slow
    @pytest.mark.parametrize("kind", KINDS)
    def test_random_shapes_of_each_kind(self, tmp_path, kind):
        self.check_random_shapes(save(tmp_path, *KINDS[kind]()), "cpu")

    @slow
    def test_random_shapes_of_large_arenas_and_outputs(self, tmp_path, device):
        body = "e = Expand(x, wide) s = Add(e, x) t = Transpose(s) y = Concat<axis=0>(t, t)"
        model, feed = batched(body, normal(4000, 1), {"wide": ints([1, 128])})
        self.check_random_shapes(save(tmp_path, model, feed), device)

    def test_one_large_request_is_forgotten(self, tmp_path):
        path = save(tmp_path, *widening(4096))
        before, large, after = in_new_process(probes.resident_after_a_large_request, path)
        assert large - before > 16 * MB
        assert after - before < 2 * MB

    def check_loads(self, paths, device):
        growth = in_new_process(probes.growth_over_loads, paths, device, 1000)
        assert growth["files"] == growth["threads"] == growth["gpu"] == 0
        assert growth["mappings"] < 10
        assert growth["resident"] < 4 * MB
        # The least block of the heap has 32 bytes. The driver keeps tables of its own there.
        assert growth["heap"] < (16 * 1000 if device == "cpu" else MB)

    def test_loads_leak_nothing(self, tmp_path, device):
        self.check_loads([save(tmp_path, *make(), name) for name, make in KINDS.items()], device)

    @slow
    @pytest.mark.parametrize("make", [*KINDS.values(), network_to_train])
    def test_loads_of_each_kind_leak_nothing(self, tmp_path, make):
        self.check_loads([save(tmp_path, *make())], "cpu")


def spoil(folder, how):
    """In place, as a careless copy does."""
    for path in folder.iterdir():
        size = path.stat().st_size
        with path.open("r+b") as file:
            file.write(b"\xff" * size) if how == "overwritten" else file.truncate(0)


class TestTheFile:
    @pytest.mark.parametrize("how", ["overwritten", "truncated"])
    @pytest.mark.parametrize("is_external", [False, True])
    @pytest.mark.parametrize("kind", KINDS)
    def test_is_never_read_again(self, tmp_path, device, kind, is_external, how):
        model, feed = KINDS[kind]()
        expected = bits_of(load(model, device).run(None, feed))
        path = tmp_path / "model.onnx"
        onnx.save(model, path, save_as_external_data=is_external, convert_attribute=True)
        sessions = [load(path, device), load(path, device, optimize=False)]
        plain = bits_of(sessions[1].run(None, feed))
        spoil(tmp_path, how)
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        assert [bits_of(each.run(None, feed)) for each in sessions] == [expected, plain]

    def test_is_not_held_for_a_custom_operator_or_a_branch_that_cannot_run(self, tmp_path):
        body = """a = Mine(x) y = If(c) <then_branch = yes () => (p) { p = Neg(a) },
                                         else_branch = no () => (q) { q = MatMul(a, misfit) }>"""
        feed = {"x": normal(2000), "c": np.array(True)}
        model, table = make_model(body, feed, {"misfit": normal(50, 50)}), normal(2000)
        attribute = onnx.helper.make_attribute("table", onnx.numpy_helper.from_array(table))
        model.graph.node[0].attribute.append(attribute)
        options = tenon.SessionOptions()
        options.register_operator("Mine", lambda x, table: x + table)
        session = tenon.InferenceSession(save(tmp_path, model, feed), options)
        spoil(tmp_path, "truncated")
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        np.testing.assert_array_equal(session.run(None, feed)[0], -(feed["x"] + table))

    def test_is_never_read_again_by_a_trainer(self, tmp_path, device):
        model, feed = network_to_train()
        path = save(tmp_path, model, feed)
        expected = Trainer(path, weights=["v"], device=device).step(feed)
        trainer = Trainer(path, weights=["v"], device=device)
        spoil(tmp_path, "truncated")
        assert trainer.step(feed) == expected


class TestSharing:
    @pytest.mark.parametrize("kind", WITH_WEIGHTS)
    def test_further_sessions_cost_little(self, tmp_path, kind):
        path = save(tmp_path, *KINDS[kind](768))
        first, further, left = in_new_process(probes.cost_of_sessions, path, "cpu")
        assert first > 2 * MB
        assert further < first / 10
        assert left < first / 3

    def test_on_the_gpu(self, tmp_path, gpu):
        path = save(tmp_path, *KINDS["encoder"](4096))
        first, further, left = in_new_process(probes.cost_of_sessions, path, gpu)
        assert first > 256 * MB
        assert max(further, left) < first / 10

    def test_a_file_that_is_replaced_is_not_mistaken(self, tmp_path, device):
        """The name, the inode, the size and the time stay, and one late element differs."""
        x, w = floats(np.eye(128)), floats(np.arange(128 * 128).reshape(128, 128) % 100)
        path = tmp_path / "model.onnx"
        sessions = []
        for last in range(4):
            w[-1, -1] = last
            path.write_bytes(make_model("y = MatMul(x, w)", {"x": x}, {"w": w}).SerializeToString())
            os.utime(path, (0, 0))
            sessions.append(load(path, device))
        assert [each.run(None, {"x": x})[0][-1, -1] for each in sessions] == [0, 1, 2, 3]

    @pytest.mark.parametrize("kind", WITH_WEIGHTS)
    def test_a_session_outlives_the_one_that_it_shares_with(self, device, kind):
        model, feed = KINDS[kind]()
        first, second = load(model, device), load(model, device)
        expected = bits_of(first.run(None, feed))
        del first
        others = [load(KINDS[kind]()[0], device) for _ in range(3)]
        assert bits_of(second.run(None, feed)) == expected != bits_of(others[0].run(None, feed))


def endless(body, declared):
    return f"""y, all = Loop(n, "", x) <body = round (int64 i, bool c, {declared} h) =>
        (bool d, g, s) {{ d = Identity(c) {body} }}>"""


#: Ways for a run to need far more than it is given, each with a size `n` that is too large.
GREEDY = {
    "output": ("y = Expand(x, n)", ints([1 << 24, 4])),
    "arena": ("e = Expand(x, n) s = Softmax<axis=0>(e) y = ReduceMax(s)", ints([1 << 24, 4])),
    "float64": (
        "d = Cast<to=11>(x) e = Expand(d, n) y = Softmax(e)",
        ints([1 << 20, 4]),
    ),
    "host operator": ("b = Cast<to=9>(x) e = Expand(b, n) y = NonZero(e)", ints([1 << 21, 4])),
    "distinct values": ("b = Cast<to=3>(x) e = Expand(b, n) y = Unique(e)", ints([1 << 21, 4])),
    "random draws": ("e = Expand(x, n) y = RandomNormalLike<seed=0.0>(e)", ints([1 << 21, 4])),
    "transform": ("r = Reshape(x, signal) y = DFT(r, n)", ints(1 << 20)),
    "text": (
        "t = Cast<to=8>(x) e = Expand(t, n) c = StringConcat(e, e) y = StringConcat(c, c)",
        ints([1 << 17, 4]),
    ),
    "rounds of a loop": (endless("g = Neg(h) s = Abs(h)", "float[4]"), ints(1 << 40)),
    "growing value": (endless("g = Concat<axis=0>(h, h) s = Abs(x)", "float[?]"), ints(60)),
    "parts of a sequence": (
        "b = Cast<to=3>(x) e = Expand(b, n) s = SplitToSequence(e) y = SequenceLength(s)",
        ints([1 << 21, 4]),
    ),
}


class TestLimit:
    @pytest.mark.parametrize(("height", "width", "fits"), [(16, 16, True), (1 << 16, 1, False)])
    def test_the_sampling_points_of_a_region_count(self, tmp_path, height, width, fits):
        """Only the points along each side are stored."""
        bins = f"output_height = {height}, output_width = {width}, sampling_ratio = 256"
        feed = {"x": normal(1, 1, 4, 4), "box": floats([[0, 0, 3, 3]]), "image": ints([0])}
        model = make_model(f'y = RoiAlign<mode = "max", {bins}>(x, box, image)', feed)
        error, peak = in_new_process(probes.peak_under_limit, save(tmp_path, model, feed), 16 * MB)
        assert error == "" if fits else "memory_limit is 16777216" in error
        assert peak < 24 * MB

    @pytest.mark.parametrize("way", GREEDY)
    def test_too_large_a_request_fails_in_time_and_the_model_still_works(self, tmp_path, way):
        body, size = GREEDY[way]
        large = {"x": normal(4), "n": size}
        small = large | {"n": np.minimum(size, 4)}
        model = make_model(body, large, {"signal": ints([1, 4, 1])})
        path = save(tmp_path, model, large)
        error, peak = in_new_process(probes.peak_under_limit, path, 16 * MB)
        assert "memory_limit is 16777216" in error
        assert peak < 24 * MB

        session, free = limited(model, MB), load(model)
        for _ in range(3):
            with pytest.raises(RuntimeException, match="memory_limit is 1048576"):
                session.run(None, large)
            assert session.run(None, small)[0].shape == free.run(None, small)[0].shape

    @pytest.mark.parametrize("kind", KINDS)
    def test_changes_no_result_and_loses_count_of_nothing(self, device, kind):
        """Under the least limit that lets one run pass, later ones do too, as outputs pile up."""
        model, feed = KINDS[kind]()
        expected = bits_of(limited(model, None, device).run(None, feed))
        limit = 1024
        while True:
            try:
                session = limited(model, limit, device)
                outputs = [session.run(None, feed)]
                break
            except RuntimeException as error:
                assert f"memory_limit is {limit}" in str(error)  # noqa: PT017
                limit += limit // 8
        assert limit < 8 * MB
        outputs += [session.run(None, feed) for _ in range(20)]
        assert all(bits_of(each) == expected for each in outputs)

    def test_idle_arenas_make_room(self):
        body = "e = Expand(x, a) s = Softmax<axis=0>(e) m = ReduceMax(s) y = Expand(m, b)"
        feed = {"x": normal(4), "a": ints([1, 4]), "b": ints([1, 4])}
        session = limited(make_model(body, feed), 8 * MB)
        for name, rows in 2 * [("a", 200_000), ("b", 450_000)]:
            assert session.run(None, feed | {name: ints([rows, 4])})[0].shape[1] == 4

    def test_is_for_all_callers_together(self):
        model, feed = widening(512)
        session = limited(model, 10 * MB)
        expected = bits_of(session.run(None, feed))

        def attempt(_):
            try:
                return bits_of(session.run(None, feed)) == expected
            except RuntimeException as error:
                return "memory_limit" in str(error)

        with ThreadPoolExecutor(16) as pool:
            assert all(pool.map(attempt, range(64)))
        assert bits_of(session.run(None, feed)) == expected

    def test_counts_weights_even_if_they_are_shared(self):
        constants = {name: weights(512, 512) for name in "uvw"}
        model, feed = batched(
            "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", normal(1, 512), constants
        )
        first = limited(model, 4 * MB)
        with pytest.raises(RuntimeException, match="memory_limit"):
            limited(model, 3 * MB)
        assert bits_of(limited(model, 4 * MB).run(None, feed)) == bits_of(first.run(None, feed))

    def test_of_a_binding(self):
        model, feed = widening(4096)
        session = limited(model, 4 * MB)
        binding = session.io_binding()
        binding.bind_output("y")
        binding.bind_cpu_input("x", feed["x"])
        with pytest.raises(RuntimeException, match="memory_limit"):
            session.run_with_iobinding(binding)
        binding.bind_cpu_input("x", feed["x"][:2])
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [[1], [1]]

    def test_of_a_trainer(self, tmp_path):
        model, feed = network_to_train()
        path = save(tmp_path, model, feed)
        trainer = Trainer(path, memory_limit=2 * MB)
        with pytest.raises(RuntimeException, match="memory_limit"):
            trainer.step({name: array.repeat(8, 0) for name, array in feed.items()})
        small = first_rows(feed, 8)
        free = Trainer(path)
        assert [trainer.step(small) for _ in range(3)] == [free.step(small) for _ in range(3)]

    @pytest.mark.parametrize("tool", ["inspect", "verify", "profile", "convert", "session"])
    def test_as_a_config_entry(self, tmp_path, tool):
        path = save(tmp_path, *KINDS["encoder"]())
        options = tenon.SessionOptions()
        options.add_session_config_entry("tenon.memory_limit", "1000")
        calls = {
            "convert": lambda **more: tenon.convert(path, path, precision="float16", **more),
            "session": lambda **more: tenon.InferenceSession(path, **more),
        }
        call = calls.get(tool, lambda **more: getattr(tenon, tool)(path, **more))
        with pytest.raises(RuntimeException, match="memory_limit is 1000"):
            call(sess_options=options)

    def test_a_misspelt_entry_is_an_error(self):
        options = tenon.SessionOptions()
        options.add_session_config_entry("tenon.memory_limt", "1000")
        with pytest.raises(InvalidArgument, match=r"no config entry tenon\.memory_limt"):
            tenon.InferenceSession(widening(1)[0].SerializeToString(), options)

    def test_of_the_command(self, tmp_path):
        path = save(tmp_path, *widening(1))
        arguments = ["bench", path, "--runs", 1, "--memory-limit", "1MiB", "--dim"]
        assert "memory_limit is 1048576" in tenon_command(*arguments, "batch=4096", status=1)
        assert "median" in tenon_command(*arguments, "batch=16")

    @pytest.mark.parametrize("limit", [0, -1, 1.5, "1GB", 2**63])
    def test_must_be_a_positive_number(self, limit):
        model, _ = widening(1)
        with pytest.raises(InvalidArgument, match="memory_limit"):
            limited(model, limit)
        options = tenon.SessionOptions()
        options.add_session_config_entry("tenon.memory_limit", limit)
        with pytest.raises(InvalidArgument, match="memory_limit"):
            tenon.InferenceSession(model.SerializeToString(), options)
