"""The Python module, in one process with onnx and onnxruntime. tools/package/check runs these."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import onnxopt

MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,2] x, float[2] bias) => (float[N,2] y) <float[2,2] w = {1, 2, 3, %d}> {
  same = Identity(x)
  product = MatMul(same, w)
  y = Sub(product, bias)
}"""
X = np.eye(2, dtype=np.float32)
BIAS = np.array([1, 2], dtype=np.float32)


def make_model(last_weight: int = 4) -> onnx.ModelProto:
    return onnx.parser.parse_model(MODEL % last_weight)


def run(model: onnx.ModelProto, **feed: np.ndarray) -> list[list[float]]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, feed)[0].tolist()


class ModuleTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save_with_data_file(self) -> Path:
        model = make_model()
        weight = onnx.numpy_helper.to_array(model.graph.initializer[0])
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight, "w"))
        path = self.folder / "in.onnx"
        onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
        return path

    def test_proto_gives_a_new_proto(self) -> None:
        model = make_model()
        result, report = onnxopt.optimize(model, verify=True, inputs={"x": X, "bias": BIAS})
        self.assertEqual(model, make_model())
        self.assertEqual((report["nodes_before"], report["nodes_after"]), (3, 2))
        self.assertTrue(report["verification"]["passed"])
        self.assertEqual(run(result, x=X, bias=BIAS), [[0, 0], [2, 2]])

    def test_output_path_gives_a_path(self) -> None:
        result, report = onnxopt.optimize(self.save_with_data_file(), self.folder / "-o" / "m.onnx")
        self.assertEqual(result, self.folder / "-o" / "m.onnx")
        self.assertEqual(run(onnx.load(result), x=X, bias=BIAS), [[0, 0], [2, 2]])
        self.assertLessEqual(set(onnxopt.Report.__annotations__), set(report))

    def test_result_in_memory_holds_its_weights(self) -> None:
        result, _ = onnxopt.optimize(self.save_with_data_file())
        self.assertEqual(run(result, x=X, bias=BIAS), [[0, 0], [2, 2]])

    def test_none_leaves_an_option_out(self) -> None:
        model = make_model()
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999), "large"))
        onnx.save(model, self.folder / "in.onnx", save_as_external_data=True)
        result, _ = onnxopt.optimize(self.folder / "in.onnx", passes="none", external_data=None)
        self.assertEqual(result.graph.initializer[1].raw_data, np.ones(999).tobytes())

    def test_a_dimension_may_have_a_comma(self) -> None:
        model = make_model()
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "Max(a, b)"
        result, _ = onnxopt.optimize(model, set_dim={"Max(a, b)": 3})
        self.assertEqual(onnxopt.inspect(result)["inputs"][0]["type"], "float[3, 2]")

    def test_unloaded_weights_stay_references(self) -> None:
        bare = onnx.load(self.save_with_data_file(), load_external_data=False)
        with self.assertWarnsRegex(onnxopt.ModelWarning, "w.bin"):
            result, report = onnxopt.optimize(bare)
        self.assertEqual(report["missing_data"], ["w.bin"])
        onnx.load_external_data_for_model(result, str(self.folder))
        self.assertEqual(run(result, x=X, bias=BIAS), [[0, 0], [2, 2]])

    def test_options_take_python_values(self) -> None:
        for bias in (BIAS, [1, 2.0], "1,2"):
            result, _ = onnxopt.optimize(
                make_model(), set_input={"bias": bias}, input_shape={"x": (2, None)}, verify=False
            )
            self.assertEqual(onnxopt.inspect(result)["outputs"][0]["type"], "float[2, 2]")
            self.assertEqual(run(result, x=X), [[0, 0], [2, 2]])
        result, _ = onnxopt.optimize(make_model(), keep_outputs=["product"], set_dim={"N": 2})
        self.assertEqual(run(result, x=X, bias=BIAS), [[1, 2], [3, 4]])

    def test_edits_take_python_values(self) -> None:
        result, _ = onnxopt.optimize(
            make_model(),
            cut_inputs=["product"],
            set_dim={"N": 1},
            free_dim={"product": {0: "rows"}},
            input_type={"product": np.float16},
            output_type={"y": np.dtype("float64")},
            slice_output={"y": np.s_[..., -1:]},
            rename={"product": "a,b"},
            strip=True,
        )
        self.assertEqual(onnxopt.inspect(result)["outputs"][0]["type"], "double[rows, 1]")
        self.assertEqual(run(result, bias=BIAS, **{"a,b": X.astype(np.float16)}), [[-2], [-1]])
        result, _ = onnxopt.optimize(result, cut_inputs="a\\,b", set_input={"bias": 0})
        result, _ = onnxopt.optimize(result, input_shape=(5, None))
        self.assertEqual(onnxopt.inspect(result)["outputs"][0]["type"], "double[5, 1]")

    def test_rules_are_paths(self) -> None:
        path = self.folder / "a,b.onnxtxt"
        path.write_text("""<ir_version: 8, opset_import: ["": 17]> rules () => () {}
            <domain: "find", opset_import: ["": 17]> flip (a, b) => (y) { y = Sub(a, b) }
            <domain: "replace", opset_import: ["": 17]> flip (a, b) => (y) { y = Add(a, b) }""")
        result, report = onnxopt.optimize(make_model(), rules=[path])
        self.assertEqual(report["passes"][0]["rules"], {"flip": 1})
        self.assertEqual(run(result, x=X, bias=BIAS), [[2, 4], [4, 6]])

    def test_a_verdict_has_its_declared_fields(self) -> None:
        verdict = onnxopt.verify(make_model(), make_model(), verify_timeout=600)
        self.assertEqual(set(onnxopt.Verdict.__annotations__), set(verdict) - {"version"})

    def test_bench_times_each_model(self) -> None:
        timings = onnxopt.bench(make_model(), make_model(5), set_dim={"N": 2}, seconds=0.01)
        self.assertEqual([model["error"] for model in timings["models"]], [None, None])

    def test_inspect_nodes(self) -> None:
        nodes = onnxopt.inspect(make_model(), around="y")["nodes"]
        self.assertEqual([node["operator"] for node in nodes], ["Identity", "MatMul", "Sub"])

    def test_errors_are_exceptions(self) -> None:
        with self.assertRaisesRegex(onnxopt.Error, r"^[^:]*nowhere\.onnx"):
            onnxopt.optimize(self.folder / "nowhere.onnx", self.folder / "out.onnx")
        with self.assertRaisesRegex(onnxopt.UsageError, "fold-constants"):
            onnxopt.optimize(make_model(), passes=["fold-constant"])
        with self.assertRaises(onnxopt.NotVerifiedError):
            onnxopt.verify(make_model(4), make_model(5))
        self.assertTrue(onnxopt.verify(make_model(4), make_model(5), atol=1000)["passed"])
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_inspect_a_tensor(self) -> None:
        self.assertEqual(onnxopt.inspect(make_model(9), "w")["statistics"]["max"], 9)

    def test_options_match_the_flags(self) -> None:
        text = subprocess.check_output([onnxopt.executable(), "--help"], text=True)
        shaping_the_result = text.split("\nRunning:")[0]
        flags = set(re.findall(r"^  --([a-z-]+)", shaping_the_result, re.MULTILINE))
        options = {name.replace("_", "-") for name in onnxopt.Options.__annotations__}
        self.assertEqual(options, flags | {"config", "threads"})
