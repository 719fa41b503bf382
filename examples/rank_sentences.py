"""Ranks sentences by likeness to a query, with the file that compile_minilm.py wrote.

python examples/rank_sentences.py minilm.fvm [QUERY [SENTENCE ...]]
"""

import argparse
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

QUERY = "How do I make my program run faster?"
SENTENCES = [
    "Profile the code first, then optimise the loops where it spends its time.",
    "The recipe calls for two eggs and a cup of flour.",
    "A good compiler can speed up software considerably.",
    "She ran faster than anyone else in the race.",
    "It will rain in Lisbon tomorrow.",
]


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest sentence of the batch, not to a fixed length.
    tokenizer.enable_truncation(max_length=512)
    return tokenizer


def embed(vm: ferrule.VM, tokenizer: Tokenizer, sentences: list[str]) -> NDArray[np.float64]:
    """A unit vector for each sentence, in the direction of the mean of its tokens' vectors."""
    encodings = tokenizer.encode_batch(sentences)
    mask = np.array([each.attention_mask for each in encodings])
    outputs = vm.run(
        {
            "input_ids": np.array([each.ids for each in encodings]),
            "attention_mask": mask,
            "token_type_ids": np.array([each.type_ids for each in encodings]),
        }
    )
    sums = (outputs["last_hidden_state"] * mask[:, :, np.newaxis]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the compiled model")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    try:
        vm = ferrule.VM(ferrule.load(arguments.file))
    except ferrule.Error as error:
        sys.exit(str(error))
    tokenizer = load_tokenizer()
    [query] = embed(vm, tokenizer, [arguments.query])
    scores = embed(vm, tokenizer, arguments.sentences) @ query

    print(f"Query: {arguments.query}")
    for score, sentence in sorted(zip(scores, arguments.sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
