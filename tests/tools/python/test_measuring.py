"""What the command does when it runs the model: lossy results, samples, metrics and type edits."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import onnxopt

INT8 = ("--precision", "int8")
TWO_LAYERS = """(float[N,128] x) => (float[N,128] y) {
    h = MatMul(x, first)  r = Relu(h)  y = MatMul(r, second) }"""
COUNTING_METRIC = """import onnx, sys
ops = [node.op_type for node in onnx.load(sys.argv[1]).graph.node]
print("scoring")
print(1 - 0.1 * ops.count("MatMulInteger"))"""
WRONG_RULE = """<ir_version: 8, opset_import: ["" : 17]> rules () => () {}
<domain: "find", opset_import: ["" : 17]> wrong (x) => (y) { y = Relu(x) }
<domain: "replace", opset_import: ["" : 17]> wrong (x) => (y) { y = Neg(x) }"""


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.random = np.random.default_rng(0)

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def write(self, graph, name="", **weights):
        header = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]> g '
        model = onnx.parser.parse_model(header + graph)
        model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
        model.graph.node[0].name = name
        onnx.save(model, self.folder / "in.onnx")

    def write_layers(self, graph=TWO_LAYERS, name=""):
        self.write(graph, name, first=self.noise(128, 128) / 11, second=self.noise(128, 128) / 11)

    def save(self, name, **arrays):
        (self.folder / name).parent.mkdir(exist_ok=True)
        np.savez(self.folder / name, **arrays)

    def command(self, *words, status=0):
        done = subprocess.run(
            [onnxopt.executable(), *map(str, words)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout + done.stderr

    def optimize(self, *flags, status=0):
        (self.folder / "out.onnx").unlink(missing_ok=True)
        said = self.command("in.onnx", "out.onnx", *flags, status=status)
        self.assertEqual((self.folder / "out.onnx").exists(), status == 0)
        return said

    def integer_products(self):
        nodes = onnx.load(self.folder / "out.onnx").graph.node
        return sum(node.op_type == "MatMulInteger" for node in nodes)

    def error_on(self, x):
        got, want = (
            onnxruntime.InferenceSession(self.folder / name).run(None, {"x": x})[0]
            for name in ("out.onnx", "in.onnx")
        )
        return np.linalg.norm(got - want) / np.linalg.norm(want)


class Precision(Case):
    def write_outlier(self, name=""):
        """One huge activation, which nothing reads, takes up the range of the second layer."""
        bias, second = np.zeros(128, np.float32), self.noise(128, 128)
        bias[0], second[0] = 5000, 0
        graph = TWO_LAYERS.replace("MatMul(x, first)", "Gemm(x, first, bias)")
        self.write(graph, name, first=self.noise(128, 128) / 11, bias=bias, second=second)

    def test_it_measures_and_repairs_without_being_asked(self):
        self.write_outlier()
        self.assertIn("Largest relative error", self.optimize(*INT8))
        self.assertEqual(self.integer_products(), 1)
        self.assertLess(self.error_on(self.noise(8, 128)), 0.03)
        self.optimize(*INT8, "--verify=false")
        self.assertGreater(self.error_on(self.noise(8, 128)), 0.5)

    def test_a_tighter_bound_moves_layers_from_4_bits_to_8_and_then_to_float(self):
        self.write_layers()
        self.save("x.npz", x=self.noise(16, 128))
        types = []
        for bound in (0.3, 0.1, 0.03, 0.001):
            self.optimize("--precision=int4", "--opset=21", "--inputs=x.npz", "--max-error", bound)
            weights = onnx.load(self.folder / "out.onnx").graph.initializer
            large = (w for w in weights if list(w.dims) == [128, 128])
            types.append(sorted(onnx.TensorProto.DataType.Name(w.data_type) for w in large))
        self.assertEqual(types, [["UINT4"] * 2, ["INT8", "UINT4"], ["INT8"] * 2, ["FLOAT"] * 2])

    def test_a_second_run_changes_nothing(self):
        self.write_outlier()
        for precision in ("int8", "fp16"):
            self.optimize("--precision", precision)
            self.command("out.onnx", "--check")
            self.command("out.onnx", "--check", "--precision", precision)

    def test_a_model_that_cannot_run_is_not_converted_blind(self):
        self.write_layers(TWO_LAYERS.replace("Relu", "local.Secret"))
        self.assertIn("--verify=false", self.optimize(*INT8, status=3))
        self.optimize(*INT8, "--verify=false")
        self.assertEqual(self.integer_products(), 2)

    def test_float16_is_measured_as_a_device_computes_it(self):
        graph = TWO_LAYERS.replace("y = MatMul(r, second)", "s = MatMul(r, second)  y = Tanh(s)")
        self.write(graph, first=self.noise(128, 128) * 100, second=self.noise(128, 128) * 100)
        said = self.optimize("--precision", "fp16")
        self.assertRegex(said, "near the limits of float16, which stay in float: [1-9]")

    def test_a_wrong_rule_is_named(self):
        self.write_layers()
        (self.folder / "r.onnxtxt").write_text(WRONG_RULE)
        said = self.optimize(*INT8, "--rules", "r.onnxtxt", status=3)
        self.assertIn("--skip-passes=wrong", said)

    def test_a_listed_name_can_be_pasted_back(self):
        for name in ("dense[0, 1]", "it's", "long/" * 60, "bell\a"):
            self.write_layers(name=name)
            said = self.optimize(*INT8, "--max-error", 1e-4)
            [word] = [w for w in re.findall(r"^  ('.*'): ", said, re.M) if w != "'second'"]
            line = f'"$0" in.onnx out.onnx --precision int8 --keep-precision {word}'
            shell = ["sh", "-c", line, onnxopt.executable()]
            subprocess.run(shell, cwd=self.folder, check=True, capture_output=True)
            self.assertEqual(self.integer_products(), 1)

    def test_verify_judges_a_model_that_was_shipped(self):
        self.write_layers()
        self.optimize(*INT8)
        pair = ("verify", "in.onnx", "out.onnx")
        self.assertIn("[7,128]", self.command(*pair, "--max-error", 0.05, "--set-dim", "N=7"))
        self.command(*pair, "--max-error", 1e-4, status=3)
        self.command(*pair, "--max-error", 0.05, "--atol", 1, status=2)


class Metric(Case):
    def setUp(self):
        super().setUp()
        self.write_layers()
        (self.folder / "my score.py").write_text(COUNTING_METRIC)

    def test_layers_stay_in_float_until_the_score_is_close_enough(self):
        for drop, converted in ((0.25, 2), (0.15, 1), (0, 0)):
            _, report = onnxopt.optimize(
                self.folder / "in.onnx",
                self.folder / "out.onnx",
                precision="int8",
                metric=[sys.executable, self.folder / "my score.py", "{}"],
                max_drop=drop,
            )
            self.assertEqual(self.integer_products(), converted)
            self.assertAlmostEqual(report["metric_after"], 1 - 0.1 * converted)
        self.assertEqual(len(list(self.folder.iterdir())), 3)

    def test_a_score_that_float_does_not_reach_is_refused(self):
        metric = """sh -c 'case "$0" in */in.onnx) echo 1;; *) echo 0;; esac' {}"""
        said = self.optimize(*INT8, "--metric", metric, "--max-drop", 0.5, status=3)
        self.assertIn("its score is 0", said)

    def test_mistakes_are_named(self):
        for metric, status, cause in (
            ("score", 2, "{}"),
            ("score {} | tail", 2, "no shell"),
            ("score '{}", 2, "not closed"),
            ("./absent {}", 1, "cannot run './absent'"),
            ("echo $HOME {}", 1, "'$HOME /"),
            ("sh -c 'echo broken >&2; exit 7' {}", 1, "(exit status 7): 'broken'"),
        ):
            said = self.optimize(*INT8, "--metric", metric, "--max-drop", 0, status=status)
            self.assertIn(cause, said)
        self.assertIn("--max-drop", self.optimize(*INT8, "--metric", "score {}", status=2))

    def test_an_interrupt_leaves_no_trial_behind(self):
        metric = """sh -c 'case "$0" in */in.onnx) echo 1;; *) touch started; sleep 60;; esac' {}"""
        words = ["in.onnx", "out.onnx", *INT8, "--metric", metric, "--max-drop", "0"]
        with subprocess.Popen(
            [onnxopt.executable(), *words], cwd=self.folder, start_new_session=True
        ) as running:
            while running.poll() is None and not (self.folder / "started").exists():
                time.sleep(0.01)
            os.killpg(running.pid, signal.SIGTERM)
        left = sorted(path.name for path in self.folder.iterdir())
        self.assertEqual(left, ["in.onnx", "my score.py", "started"])


class Samples(Case):
    def test_a_folder_holds_samples(self):
        self.write_layers()
        (self.folder / "samples").mkdir()
        self.assertIn("no samples", self.optimize("--verify", "--inputs", "samples", status=1))
        for rows in (1, 2):
            self.save(f"samples/{rows}.npz", x=self.noise(rows, 128))
        for stray in (".DS_Store", "._1.npz", "README.md"):
            (self.folder / "samples" / stray).write_text("no sample")
        said = self.optimize("--verify", "--inputs", "samples", "--depfile", "d")
        for text in (said, (self.folder / "d").read_text()):
            self.assertEqual(set(re.findall(r"samples/([\w.]+)", text)), {"1.npz", "2.npz"})

    def test_a_stack_of_rows_feeds_a_fixed_batch(self):
        self.write("(float[2,3] x, float[1] k) => (float[2,3] y) { y = Mul(x, k) }")
        for shape, batches in (((5, 3), 3), ((4, 2, 3), 4)):
            self.save("x.npz", x=self.noise(*shape), k=self.noise(1))
            self.assertIn(
                f"batch {batches} of {batches}", self.optimize("--verify", "--inputs", "x.npz")
            )
        self.save("x.npz", x=self.noise(4, 5), k=self.noise(1))
        self.assertIn("float[4, 5]", self.optimize("--verify", "--inputs", "x.npz", status=3))

    def test_samples_without_elements_prove_nothing(self):
        self.write("(float[N,3] x) => (float[1,1] y) { y = ReduceSum(x) }")
        self.save("x.npz", x=self.noise(0, 3))
        self.assertIn("no elements", self.optimize("--verify", "--inputs", "x.npz", status=3))


class InterfaceEdits(Case):
    def test_verification_sees_types_and_names(self):
        table = np.arange(1000, dtype=np.float32) * 100
        self.write("(int64[N] ids) => (float[N] y) { y = Gather(table, ids) }", table=table)
        self.save("ids.npz", ids=np.array([5, 300, 999]))
        for edits, status in (
            (["--input-type=ids=int32", "--output-type=y=int32", "--rename=ids=y,y=ids"], 0),
            (["--input-type=ids=uint8"], 3),
            (["--output-type=y=float16"], 3),
            (["--output-type=y=uint8"], 3),
        ):
            self.optimize("--verify", "--inputs", "ids.npz", *edits, status=status)
        self.optimize("--verify", "--input-type=ids=uint8", "--output-type=y=float16")

    def test_a_freed_batch_can_be_sliced(self):
        self.write("(float[1,4] x) => (float[1,4] y) { y = Tanh(x) }")
        self.optimize("--verify", "--free-dim", "x:0=batch", "--slice-output", "y=:,:1")
