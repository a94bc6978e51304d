"""Known faults that come from the machine and not the model: its locale, links and fork."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from graphs import load, make_model, normal


def run_python(script, **environment):
    script = "if True:\n" + script
    return subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | environment, text=True, timeout=60
    )


class TestHostLocale:
    @staticmethod
    def run_on_words(body, words, folder, prelude="", **environment):
        onnx.save(make_model(body, {"x": np.array(words, object)}, opset=19), folder / "m.onnx")
        script = f"""
            import locale, numpy, tenon
            {prelude}
            session = tenon.InferenceSession({str(folder / "m.onnx")!r})
            print(ascii(session.run(None, {{"x": numpy.array({words!a}, object)}})[0].tolist()))
        """
        return run_python(script, LOCPATH=str(folder), **environment).strip()

    def test_none_is_installed(self, tmp_path):
        body = 'y = StringNormalizer<case_change_action = "LOWER">(x)'
        found = self.run_on_words(body, ["Hello", "WORLD", "É"], tmp_path, LC_ALL="en_US.UTF-8")
        assert found == ascii(["hello", "world", "é"])

    def test_one_with_a_decimal_comma_and_a_dotless_i(self, tmp_path):
        command = ["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", tmp_path / "dotless"]
        if not shutil.which("localedef") or subprocess.run(command, check=False).returncode:
            pytest.skip("no locale can be compiled; install the package `locales`")
        body = """n = Cast<to = 1>(x) t = Cast<to = 8>(n) j = Concat<axis = 0>(x, t)
                  y = StringNormalizer<case_change_action = "LOWER">(j)"""
        prelude = "locale.setlocale(locale.LC_ALL, 'dotless'); assert locale.str(0.5) == '0,5'"
        found = self.run_on_words(body, ["1234.5", "INF"], tmp_path, prelude)
        assert found == ascii(["1234.5", "inf"] * 2)


class TestSymbolicLinks:
    @pytest.mark.parametrize("linked", [["m.onnx", "m.data"], ["m.onnx"], ["m.data"]])
    @pytest.mark.parametrize("path", ["snapshot/m.onnx", "latest/m.onnx", "blobs/../latest/m.onnx"])
    def test_model_cache(self, linked, path, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        x, w = normal(1000), normal(1000)
        (tmp_path / "blobs").mkdir()
        (tmp_path / "snapshot").mkdir()
        (tmp_path / "latest").symlink_to("snapshot")
        model = make_model("y = Add(x, w)", {"x": x}, {"w": w})
        onnx.save(model, "snapshot/m.onnx", save_as_external_data=True, location="m.data")
        for number, name in enumerate(linked):
            (tmp_path / "snapshot" / name).rename(f"blobs/{number}")
            (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{number}")
        assert_array_equal(load(path).run(None, {"x": x})[0], x + w)


class TestFork:
    @pytest.fixture
    def start(self, tmp_path):
        """The first lines of a script, which run a session on four threads."""
        model = make_model("y = MatMul(x, w)", {"x": normal(4000, 64)}, {"w": normal(64, 32)})
        onnx.save(model, tmp_path / "m.onnx")
        return f"""
            import os, signal, threading, numpy, tenon
            def load():
                return tenon.InferenceSession({str(tmp_path / "m.onnx")!r}, tenon.SessionOptions(4))
            feed = {{"x": numpy.ones((4000, 64), "f4")}}
            session = load()
            expected = session.run(None, feed)[0]
            def is_right(session):
                return (session.run(None, feed)[0] == expected).all()
        """

    def test_child_runs_frees_the_session_and_exits(self, start):
        script = """
            if os.fork() == 0:
                signal.alarm(30)
                print(is_right(session), len(os.listdir("/proc/self/task")))
                del session
            else:
                print(os.wait()[1], is_right(session))
        """
        assert run_python(start + script).split() == ["True", "4", "0", "True"]

    def test_while_another_thread_is_running(self, start):
        script = """
            def keep_running():
                while not done:
                    session.run(None, feed)
            done = False
            runner = threading.Thread(target=keep_running)
            runner.start()
            for _ in range(20):
                if os.fork() == 0:
                    signal.alarm(10)
                    os._exit(0 if is_right(session) and is_right(load()) else 1)
                print(os.wait()[1])
            done = True
        """
        assert run_python(start + script).split() == ["0"] * 20
