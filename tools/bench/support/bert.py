"""A BERT with random weights. Twelve layers of twelve heads make BERT-base."""

import argparse
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from support.graphs import Graph, Weights
from support.harness import Feed

HEAD_WIDTH = 64
VOCABULARY = 30522
POSITIONS = 512
TOKENS = ["batch", "sequence"]


class Bert(Graph):
    """Starts with the inputs and their embedding, which is `self.embedded`."""

    def __init__(self, weights: Weights, heads: int) -> None:
        super().__init__(weights)
        self.heads = heads
        self.width = heads * HEAD_WIDTH
        self.embedded = self.embed(self.input("input_ids", TOKENS, TensorProto.INT64))
        self.penalty = self.penalize(self.input("attention_mask", TOKENS, TensorProto.INT64))

    def embed(self, ids: str) -> str:
        words = self.op("Gather", self.weight("words", VOCABULARY, self.width), ids)
        table = self.weight("positions", POSITIONS, self.width)
        positions = self.op("Slice", table, self.ints(0), self.op("Shape", ids, start=1))
        return self.add_and_normalize("embedding", words, positions)

    def penalize(self, mask: str) -> str:
        keys = self.op("Cast", self.op("Unsqueeze", mask, self.ints(1, 2)), to=TensorProto.FLOAT)
        lowest = self.number(float(np.finfo(np.float32).min))
        return self.op("Mul", self.op("Sub", self.number(1), keys), lowest)

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        product = self.op("MatMul", x, self.weight(f"{name}.weight", rows, columns))
        return self.op("Add", product, self.weight(f"{name}.bias", columns))

    def add_and_normalize(self, name: str, x: str, y: str) -> str:
        scale = self.weight(f"{name}.scale", self.width, mean=1)
        shift = self.weight(f"{name}.shift", self.width)
        return self.op("LayerNormalization", self.op("Add", x, y), scale, shift)

    def attention(self, name: str, x: str) -> str:
        def by_head(part: str, *perm: int) -> str:
            projected = self.linear(f"{name}.{part}", x, self.width, self.width)
            split = self.op("Reshape", projected, self.ints(0, 0, self.heads, HEAD_WIDTH))
            return self.op("Transpose", split, perm=perm)

        products = self.op("MatMul", by_head("query", 0, 2, 1, 3), by_head("key", 0, 2, 3, 1))
        scores = self.op("Div", products, self.number(HEAD_WIDTH**0.5))
        shares = self.op("Softmax", self.op("Add", scores, self.penalty))
        mixed = self.op("MatMul", shares, by_head("value", 0, 2, 1, 3))
        by_token = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        merged = self.op("Reshape", by_token, self.ints(0, 0, self.width))
        return self.linear(f"{name}.output", merged, self.width, self.width)

    def feed_forward(self, name: str, x: str) -> str:
        wide = self.linear(f"{name}.up", x, self.width, 4 * self.width)
        erf = self.op("Erf", self.op("Div", wide, self.number(2**0.5)))
        doubled = self.op("Mul", wide, self.op("Add", erf, self.number(1)))
        gelu = self.op("Mul", doubled, self.number(0.5))
        return self.linear(f"{name}.down", gelu, 4 * self.width, self.width)

    def layer(self, index: int, x: str) -> str:
        name = f"layer{index}"
        x = self.add_and_normalize(f"{name}.attended", self.attention(name, x), x)
        return self.add_and_normalize(name, self.feed_forward(name, x), x)


def with_size_options(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--layers", type=int, default=12, help="of the generated BERT")
    parser.add_argument("--heads", type=int, default=12, help="of the same, each 64 wide")
    return parser


def encoder(weights: Weights, layers: int, heads: int) -> Bert:
    """A BERT whose output is a vector for each token."""
    bert = Bert(weights, heads)
    hidden = bert.embedded
    for index in range(layers):
        hidden = bert.layer(index, hidden)
    bert.output(hidden, "last_hidden_state", [*TOKENS, bert.width])
    return bert


def random_tokens(lengths: Sequence[int], padded_length: int) -> Feed:
    """A row for each of `lengths`, padded on the right with the id 0."""
    mask = (np.arange(padded_length) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1, VOCABULARY, mask.shape)
    return {"input_ids": ids * mask, "attention_mask": mask}
