"""Times the Tree-LSTM of examples/ on random trees, beside eager PyTorch.

Prints a Markdown table, and fails if any result is off by more than 1e-4.
"""

import argparse
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ferrule
from timing import alternate

TOLERANCE = 1e-4
TREES = 20

example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tree_lstm.py"))


def plain(tree: ferrule.Data) -> Any:
    """A leaf as its word and a node as a pair, which is the cheapest for Python to walk."""
    return int(tree.fields[0]) if tree.variant == "Leaf" else tuple(map(plain, tree.fields))


def encode(weights: dict[str, Any], tree: Any) -> tuple[Any, Any]:
    """One matrix product for each node, as in the compiled model."""
    if isinstance(tree, int):
        x = weights["embedding"][tree : tree + 1]
        enter, leave, update = torch.addmm(weights["leaf_bias"], x, weights["leaf"]).chunk(3, 1)
        cell = enter.sigmoid() * update.tanh()
    else:
        left_hidden, left_cell = encode(weights, tree[0])
        right_hidden, right_cell = encode(weights, tree[1])
        x = torch.cat([left_hidden, right_hidden], 1)
        gates = torch.addmm(weights["node_bias"], x, weights["node"])
        enter, leave, update, keep_left, keep_right = gates.chunk(5, 1)
        kept = keep_left.sigmoid() * left_cell + keep_right.sigmoid() * right_cell
        cell = enter.sigmoid() * update.tanh() + kept
    return leave.sigmoid() * cell.tanh(), cell


def run_all(engine: Callable[[Any], Any], trees: Sequence[Any]) -> list[Any]:
    return [engine(tree) for tree in trees]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leaves", nargs="+", type=int, default=[5, 20, 100])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.12, help="of each engine in a round")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    random = np.random.default_rng(0)
    weights = example["random_weights"](random)
    vm = example["start_model"](weights, arguments.threads)
    torch.set_num_threads(arguments.threads)
    peer = partial(encode, {name: torch.from_numpy(array) for name, array in weights.items()})

    print(f"{TREES} trees, {arguments.threads} threads, PyTorch {torch.__version__}\n")
    print("| Leaves | Ferrule, ms | PyTorch, ms | Speed-up | Error |\n|---|---|---|---|---|")
    errors = []
    for leaves in arguments.leaves:
        trees = [example["random_tree"](random, leaves) for _ in range(TREES)]
        calls = [partial(run_all, vm, trees), partial(run_all, peer, list(map(plain, trees)))]
        got = np.stack(calls[0]())
        want = np.concatenate([hidden.numpy() for hidden, _ in calls[1]()])
        errors.append(np.abs(got - want).max() / np.abs(want).max())
        ours, theirs = alternate(calls, arguments.rounds, arguments.seconds)
        speed_up = ours.speed_up_over(theirs)
        print(f"| {leaves} | {ours} | {theirs} | {speed_up:.2f} | {errors[-1]:.0e} |")
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
