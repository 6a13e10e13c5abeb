"""`onnxopt tune`. Timing picks the winner, so each test checks what holds whichever wins."""

import json
import os
import select
import signal
import subprocess
import unittest
from typing import Any

import numpy as np
import onnx
import onnxruntime
from test_measuring import WRONG_RULE, Case

import onnxopt

ENCODER = """(int64[B,S] ids, int64[B,S] attention_mask) => (float[B,S,128] y) {
    h = Gather(table, ids)  p = MatMul(h, first)  y = Tanh(p) }"""
RAMPS = """(float[N,128] x) => (float[N,4] early, float[N,4] late) {
    early = MatMul(x, head)  h = MatMul(x, first)  r = Add(h, x)  late = MatMul(r, head) }"""
BOUND = ("--inputs", "samples", "--max-error", "0.1")
# What may become of a candidate that was built and timed.
TIMED = {"kept", "no-gain", "slower", "wrong", "needs-consent"}


class Tune(Case):
    def setUp(self) -> None:
        super().setUp()
        self.write_layers()
        self.save_samples(2)

    def save_samples(self, count: int) -> None:
        for i in range(count):
            self.save(f"samples/{i}.npz", x=self.noise(16, 128))

    def tune(self, *flags: object) -> dict[str, Any]:
        self.said = self.command("tune", "in.onnx", "out.onnx", "--report=r.json", *flags)
        return self.read_report()

    def read_report(self) -> dict[str, Any]:
        self.assertEqual(list(self.folder.glob(".onnxopt*")), [])
        report: dict[str, Any] = json.loads((self.folder / "r.json").read_text())
        return report

    def candidates_with(self, word: str, report: dict[str, Any]) -> list[dict[str, Any]]:
        return [each for each in report["candidates"] if word in each["options"]]

    def assert_same_bytes(self, other: str) -> None:
        expected = (self.folder / "out.onnx").read_bytes()
        self.assertEqual((self.folder / other).read_bytes(), expected)

    def test_without_a_bound_nothing_changes_numbers_or_the_interface(self) -> None:
        report = self.tune("--inputs", "samples", "--report=r.md")
        self.assertEqual(self.candidates_with("--precision", report), [])
        self.assertEqual(len(self.candidates_with("N=16", report)), 1)
        self.assertEqual((report["error"], report["ending"]), (0, "finished"))
        self.assertLess(self.error_on(self.noise(3, 128)), 1e-6)
        self.assertIn("| written |", (self.folder / "r.md").read_text())

    def test_the_configuration_and_the_command_give_the_same_bytes(self) -> None:
        self.save_samples(8)
        name = 'it\'s, $(odd)\t"é"'
        (self.folder / "samples").rename(self.folder / name)
        flags = ("--inputs", name, "--max-error=0.1", "--precision=int8", "--rename", "y=a\\,b")
        report = self.tune(*flags, "--save-config", "conf/best.toml")
        self.assertTrue(0 < report["error"] < 0.1)
        self.command("in.onnx", "again.onnx", "--config", "conf/best.toml")
        self.assert_same_bytes("again.onnx")

        (self.folder / "out.onnx").rename(self.folder / "tuned.onnx")
        line = self.said.split("same model:\n")[1].splitlines()[0]
        path = {"PATH": f"{onnxopt.executable().parent}:{os.environ['PATH']}"}
        subprocess.run(["bash", "-c", f"{line} -q"], cwd=self.folder, env=path, check=True)
        self.assert_same_bytes("tuned.onnx")

        config = self.folder / "conf/best.toml"
        config.write_text('[models."in.onnx"]\n' + config.read_text())
        (self.folder / "models").mkdir()
        (self.folder / "in.onnx").rename(self.folder / "models/in.onnx")
        self.command("batch", "models", "fast", "--config", config)
        self.assert_same_bytes("fast/in.onnx")

    def test_a_bound_brings_int8_and_options_hold_for_it(self) -> None:
        report = self.tune(*BOUND, "--external-data=external", "--input-type", "x=double")
        self.assertIn(self.candidates_with("int8", report)[0]["outcome"], TIMED)
        self.assertTrue((self.folder / "out.onnx.data").exists())
        first = onnx.load(self.folder / "out.onnx").graph.input[0]
        self.assertEqual(first.type.tensor_type.elem_type, onnx.TensorProto.DOUBLE)

    def test_the_error_is_judged_on_files_that_calibration_did_not_see(self) -> None:
        """An outlier that nothing reads ruins int8, and only the held-out files have it."""
        first = self.noise(128, 128) / 11
        first[0] = 0
        self.write("(float[N,128] x) => (float[N,128] y) { y = MatMul(x, first) }", first=first)
        for i in range(8):
            x = self.noise(16, 128)
            x[:, 0] = 5000 if i % 4 == 3 else 0
            self.save(f"samples/{i}.npz", x=x)
        report = self.tune(*BOUND, "--precision=int8")
        self.assertEqual(report["candidates"][1]["outcome"], "wrong")
        self.assertLess(self.error_on(x), 0.1)

    def test_per_token_outputs_keep_their_padding_unless_the_mask_is_named(self) -> None:
        self.write(ENCODER, table=self.noise(20, 128), first=self.noise(128, 128) / 11)
        feed = {"ids": np.ones((8, 512), np.int64), "attention_mask": np.eye(8, 512, dtype=int)}
        self.save("padded.npz", **feed)

        def is_zero_at_padding() -> bool:
            y = onnxruntime.InferenceSession(self.folder / "out.onnx").run(None, feed)[0]
            return not y[0, -1].any()

        report = self.tune("--inputs=padded.npz", "--max-error=2")
        [padding] = self.candidates_with("--padding-mask", report)
        self.assertIn(padding["outcome"], ("needs-consent", "no-gain", "slower"))
        self.assertFalse(is_zero_at_padding())
        self.tune("--inputs=padded.npz", "--padding-mask=attention_mask", "--opset=18")
        self.assertTrue(is_zero_at_padding())

    def test_named_ramps_get_thresholds_within_the_bound(self) -> None:
        self.save_samples(8)
        self.write(RAMPS, head=self.noise(128, 4) / 4, first=self.noise(128, 128) / 40)
        report = self.tune(*BOUND, "--exit-ramps=early,late", "--keep-precision=MatMul")
        self.assertTrue(self.candidates_with("--exit-agreement", report))
        self.assertLessEqual({each["outcome"] for each in report["candidates"][1:]}, TIMED)
        self.assertLessEqual(report["error"], 0.1)
        outputs = onnx.load(self.folder / "out.onnx").graph.output
        self.assertEqual([output.name for output in outputs], ["exit_logits", "exit_index"])

    def test_sizes_without_samples_do_not_fix_the_model(self) -> None:
        report = self.tune("--set-dim", "N=5", "--max-error=0.1")
        self.assertEqual(self.candidates_with("--precision", report), [])
        self.assertIn("--max-error needs real samples", self.said)
        self.assertLess(self.error_on(self.noise(3, 128)), 1e-6)

    def test_a_candidate_that_crashes_is_only_a_row(self) -> None:
        metric = "--metric=sh -c 'kill -KILL $PPID' {}"
        os.environ["TMPDIR"] = str(self.folder / "samples")
        self.addCleanup(os.environ.pop, "TMPDIR")
        report = self.tune("--inputs=samples/0.npz", metric, "--max-drop=1")
        crashed = self.candidates_with("int8", report)[0]
        self.assertEqual(crashed["outcome"], "failed")
        self.assertIn("crashed", crashed["reason"])
        self.assertLess(self.error_on(self.noise(3, 128)), 1e-6)

    def test_without_time_the_original_is_written(self) -> None:
        report = self.tune(*BOUND, "--seconds=1e-9", "--save-config=best.toml")
        self.assertEqual((report["winner"], report["ending"]), (0, "out-of-time"))
        self.command("in.onnx", "again.onnx", "--config=best.toml")
        self.assert_same_bytes("again.onnx")

    def test_an_interrupt_writes_the_best_so_far_and_ends_the_metric(self) -> None:
        """The metric keeps a pipe open for as long as it lives."""
        os.mkfifo(self.folder / "pipe")
        pipe = os.open(self.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, pipe)

        def next_byte() -> bytes | None:
            return os.read(pipe, 1) if select.select([pipe], [], [], 120)[0] else None

        metric = "--metric=sh -c 'exec >pipe; echo; exec sleep 600' {}"
        words = ["tune", "in.onnx", "out.onnx", "-q", "--report=r.json", metric, "--max-drop=1"]
        with subprocess.Popen(
            [onnxopt.executable(), *words, "--set-dim=N=4"],
            cwd=self.folder,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            greeting = next_byte()
            process.send_signal(signal.SIGINT)
        self.assertEqual((greeting, process.returncode, next_byte()), (b"\n", 0, b""))
        report = self.read_report()
        self.assertEqual(report["ending"], "interrupted")
        self.assertEqual(report["candidates"][-1]["outcome"], "unfinished")
        self.assertLess(self.error_on(self.noise(3, 128)), 1e-6)

    def test_what_cannot_work_is_refused_and_writes_nothing(self) -> None:
        (self.folder / "wrong.onnxtxt").write_text(WRONG_RULE)
        self.save("other.npz", z=self.noise(1))
        before = set(self.folder.iterdir())
        for flag, status, cause in [
            ("--rules=wrong.onnxtxt", 3, "output 'y' differs"),
            ("--inputs=other.npz", 1, "other.npz"),
            ("--keep-outputs=absent", 2, "'absent'"),
            ("--exit-ramps=y", 2, "--exit-threshold"),
            ("--verify=false", 2, "--verify=false"),
            ("--keep-precision=MatMul", 2, "--max-error"),
            ("--save-config=in.onnx", 2, "in.onnx"),
        ]:
            with self.subTest(flag):
                said = self.command("tune", "in.onnx", "out.onnx", flag, status=status)
                self.assertIn(cause, said)
                self.assertEqual(set(self.folder.iterdir()), before)

    def test_the_summary_and_inspect_point_to_it(self) -> None:
        self.assertIn("onnxopt tune", self.optimize())
        self.assertIn("onnxopt tune", self.command("inspect", "in.onnx"))

    def test_the_function_warns_of_a_configuration_whose_samples_are_gone(self) -> None:
        with self.assertWarnsRegex(onnxopt.ModelWarning, "given in memory"):
            path, report = onnxopt.tune(
                onnx.load(self.folder / "in.onnx"),
                self.folder / "out.onnx",
                inputs={"x": self.noise(4, 128)},
                precision="int8",
                save_config=self.folder / "best.toml",
            )
        self.assertEqual((path, self.integer_products()), (self.folder / "out.onnx", 2))
        self.assertEqual(set(report), set(onnxopt.TuneReport.__annotations__))


if __name__ == "__main__":
    unittest.main()
