"""Exports GPT-2 or ResNet-50 with its published weights. It runs in exporter.yml's environment."""

import argparse
from pathlib import Path

import torch
import transformers


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Gives a model positional inputs and one plain output."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def export(
    model: torch.nn.Module, inputs: dict[str, torch.Tensor], axes: dict[int, str], target: Path
) -> None:
    # The TorchScript exporter, because the newer one runs onnxscript's optimizer on its result.
    torch.onnx.export(
        Logits(model, list(inputs)).eval(),
        tuple(inputs.values()),
        str(target),
        dynamo=False,
        opset_version=17,
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes=dict.fromkeys([*inputs, "logits"], axes),
    )


def export_gpt2(target: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "openai-community/gpt2", attn_implementation="eager", use_cache=False
    )
    ids = torch.arange(16).reshape(2, 8)
    # With some padding, so that the trace takes no shortcut for a mask of ones.
    inputs = {"input_ids": ids, "attention_mask": (ids < 14).long()}
    export(model, inputs, {0: "batch", 1: "sequence"}, target)


def export_resnet(target: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(model, {"pixel_values": torch.zeros(1, 3, 224, 224)}, {0: "batch"}, target)


def main() -> None:
    exporters = {"gpt2": export_gpt2, "resnet-50": export_resnet}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=exporters)
    parser.add_argument("target", type=Path)
    args = parser.parse_args()
    exporters[args.model](args.target)


if __name__ == "__main__":
    main()
