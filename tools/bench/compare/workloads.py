"""The models that are optimized, where each comes from, and samples to run it on."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from folders import CACHE, HERE, ROOT
from generate_model import WIDTH, generate_transformer

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    name: str
    write: Callable[[Path], object]
    # Takes a batch size and a length. The feed may hold more than the model reads.
    sample: Callable[[int, int], Feed]
    generated_nodes: int | None = None

    @property
    def path(self) -> Path:
        return CACHE / "inputs" / f"{self.name}.onnx"

    def prepare(self) -> None:
        if self.path.exists():
            return
        print(f"preparing {self.name}", file=sys.stderr)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".unfinished")
        self.write(unfinished)
        unfinished.rename(self.path)


def copy(name: str, target: Path) -> None:
    shutil.copyfile(ROOT / "testdata" / "models" / name, target)


def download(repository: str, name: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), target)


def exporter_python() -> Path:
    prefix, recipe = CACHE / "exporter", HERE / "exporter.yml"
    stamp = prefix / "onnxopt-environment.yml"
    if not stamp.exists() or stamp.read_text() != recipe.read_text():
        names = ["micromamba", "mamba", "conda", os.getenv("MAMBA_EXE"), os.getenv("CONDA_EXE")]
        manager = next((name for name in names if name and shutil.which(name)), None)
        if manager is None:
            sys.exit("installing PyTorch needs one of micromamba, mamba and conda")
        create = [manager, "env", "create", "--yes", "--quiet"]
        subprocess.run([*create, "--prefix", prefix, "--file", recipe], check=True)
        shutil.copyfile(recipe, stamp)
    return prefix / "bin" / "python"


def export(model: str, target: Path) -> None:
    subprocess.run([exporter_python(), HERE / "export_model.py", model, target], check=True)


def tokens(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(0).integers(1, 100, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def phonemes(batch: int, length: int) -> Feed:
    return {
        "input": tokens(batch, length)["input_ids"],
        "input_lengths": np.full(batch, length),
        # The outer two scale the voice's random noise, which would differ from run to run.
        "scales": np.array([0, 1, 0], np.float32),
    }


def images(side: int, batch: int, _length: int) -> Feed:
    shape = (batch, 3, side, side)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def vectors(batch: int, length: int) -> Feed:
    return {"x": np.random.default_rng(0).standard_normal((batch, length, WIDTH), np.float32)}


_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_SIZES = {"1k": 1_000, "3k": 3_000, "10k": 10_000, "100k": 100_000, "1m": 1_000_000}

WORKLOADS = [
    Workload("small-bert", partial(copy, "bert.onnx"), tokens),
    Workload("small-llama", partial(copy, "bench/llama.onnx"), tokens),
    Workload("small-resnet", partial(copy, "bench/resnet.onnx"), partial(images, 64)),
    Workload("minilm", partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens),
    Workload("piper", partial(download, "rhasspy/piper-voices", _VOICE), phonemes),
    Workload("gpt2", partial(export, "gpt2"), tokens),
    Workload("resnet-50", partial(export, "resnet-50"), partial(images, 224)),
    *(
        Workload(f"layers-{label}", partial(generate_transformer, nodes), vectors, nodes)
        for label, nodes in _SIZES.items()
    ),
]
