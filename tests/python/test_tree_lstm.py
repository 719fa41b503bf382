"""The Tree-LSTM of examples/, against NumPy."""

import runpy
from pathlib import Path

import numpy as np

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tree_lstm.py"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def encode(weights, tree):
    if tree.variant == "Leaf":
        x = weights["embedding"][tree.fields[0]].astype(np.float64)
        gates, cells = x @ weights["leaf"] + weights["leaf_bias"], ()
    else:
        hiddens, cells = zip(*(encode(weights, child) for child in tree.fields), strict=True)
        gates = np.concatenate(hiddens) @ weights["node"] + weights["node_bias"]
    enter, leave, update, *keeps = gates.reshape(-1, 150)
    kept = sum(sigmoid(keep) * cell for keep, cell in zip(keeps, cells, strict=True))
    cell = sigmoid(enter) * np.tanh(update) + kept
    return sigmoid(leave) * np.tanh(cell), cell


def test_one_executable_encodes_trees_of_any_shape(random):
    weights = example["random_weights"](random)
    vm = example["start_model"](weights)
    for leaves in (1, 2, 7, 60):
        tree = example["random_tree"](random, leaves)
        want, _ = encode(weights, tree)
        assert np.abs(vm(tree) - want).max() <= 1e-4 * np.abs(want).max()
