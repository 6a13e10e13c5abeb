"""Recording requests, and giving samples as an iterable."""

import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime

import onnxopt

X = np.eye(2, dtype=np.float32)


def make_model(graph: str = "(float[N,2] x) => (float[N,2] y) { y = Neg(x) }") -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')


def make_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.SerializeToString())


def contents(file: Path) -> dict[str, list]:
    with np.load(file) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


class SamplesTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name) / "samples"
        self.session = make_session(make_model())

    def test_requests_are_saved_up_to_the_limit(self) -> None:
        with onnxopt.record(self.session, self.folder, limit=3) as files:
            self.assertEqual(self.session.run(None, {"x": X})[0].tolist(), (-X).tolist())
            with self.assertRaisesRegex(Exception, "rank"):
                self.session.run(None, {"x": X[0]})
            self.session.run(["y"], input_feed={"x": [[1.0, 2.0]]})
            value = onnxruntime.OrtValue.ortvalue_from_numpy(3 * X)
            self.session.run_with_ort_values(["y"], {"x": value})
            self.session.run(None, {"x": 4 * X})
        self.assertEqual(sorted(self.folder.iterdir()), files)
        self.assertEqual([contents(file)["x"][0] for file in files], [[1, 0], [1, 2], [3, 0]])
        self.assertTrue(onnxopt.verify(make_model(), make_model(), inputs=files)["passed"])

    def test_earlier_recordings_stay_and_the_session_is_restored(self) -> None:
        before = set(vars(self.session))
        for factor in (1, 2):
            with self.assertRaises(KeyError), onnxopt.record(self.session, self.folder):
                self.session.run(None, {"x": factor * X})
                raise KeyError
        self.session.run(None, {"x": 3 * X})
        self.assertEqual(set(vars(self.session)), before)
        saved = [contents(file)["x"][0][0] for file in sorted(self.folder.iterdir())]
        self.assertEqual(saved, [1, 2])

    def test_strings_and_sequences_are_recorded(self) -> None:
        model = make_model("""(string[N] file, seq(float[N,2]) s) => (string[N] t, float[M,2] y) {
          t = Identity(file)  y = ConcatFromSequence<axis = 0>(s) }""")
        session = make_session(model)
        with onnxopt.record(session, self.folder) as files:
            session.run(None, {"file": np.array(["a", "bc"], object), "s": [X, X[:1]]})
        expected = {"file": ["a", "bc"], "s[0]": X.tolist(), "s[1]": [[1, 0]]}
        self.assertEqual(contents(files[0]), expected)
        self.assertTrue(onnxopt.verify(model, model, inputs=files)["passed"])

    def test_what_cannot_be_recorded_still_runs(self) -> None:
        binding = self.session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        with onnxopt.record(self.session, self.folder) as files:
            with self.assertWarnsRegex(onnxopt.ModelWarning, "IO binding"):
                self.session.run_with_iobinding(binding)
            self.folder.rmdir()
            with self.assertWarnsRegex(onnxopt.ModelWarning, "stopped"):
                [y] = self.session.run(None, {"x": X})
        self.assertEqual(y.tolist(), binding.copy_outputs_to_cpu()[0].tolist())
        self.assertEqual(files, [])

    def test_a_generator_may_reuse_its_buffer(self) -> None:
        def feeds() -> Iterator[dict[str, np.ndarray]]:
            buffer = np.empty_like(X)
            for fill in (1, -1, 1):
                buffer[:] = fill
                yield {"x": buffer}

        same = make_model("(float[N,2] x) => (float[N,2] y) { y = Identity(x) }")
        positive = make_model("(float[N,2] x) => (float[N,2] y) { y = Abs(x) }")
        once = feeds()
        self.assertEqual(len(onnxopt.verify(same, same, inputs=once)["samples"]), 3)
        with self.assertRaisesRegex(onnxopt.UsageError, "only once"):
            onnxopt.verify(same, same, inputs=once)
        with self.assertRaises(onnxopt.NotVerifiedError):
            onnxopt.verify(same, positive, inputs=feeds())
