"""Compiles the Tree-LSTM in tree_lstm.fir with random weights, and runs it on random trees."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ferrule

WORDS, EMBEDDING, HIDDEN = 1000, 300, 150

Weights = dict[str, NDArray[np.float32]]


def random_weights(random: np.random.Generator) -> Weights:
    shapes = {
        "embedding": (WORDS, EMBEDDING),
        "leaf": (EMBEDDING, 3 * HIDDEN),
        "leaf_bias": (3 * HIDDEN,),
        "node": (2 * HIDDEN, 5 * HIDDEN),
        "node_bias": (5 * HIDDEN,),
    }
    return {name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def random_tree(random: np.random.Generator, leaves: int) -> ferrule.Data:
    if leaves == 1:
        return ferrule.Data("Leaf", np.array(random.integers(WORDS)))
    left = int(random.integers(1, leaves))
    return ferrule.Data("Node", random_tree(random, left), random_tree(random, leaves - left))


def start_model(weights: Weights, threads: int | None = None) -> ferrule.VM:
    text = Path(__file__).with_name("tree_lstm.fir").read_text(encoding="utf-8")
    return ferrule.VM(ferrule.compile(ferrule.parse(text, weights=weights)), threads=threads)


def main() -> None:
    random = np.random.default_rng(0)
    vm = start_model(random_weights(random))
    for leaves in (1, 5, 40):
        hidden = vm(random_tree(random, leaves))
        print(f"{leaves:2} words: the root's state begins {hidden[:4]}")


if __name__ == "__main__":
    main()
