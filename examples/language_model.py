"""Train a character-level language model on a text file, and let it write.

    python examples/language_model.py FILE [--epochs 5]

The last tenth of the text is held out, to compare the network with a table of letter pairs.
"""

import argparse
from pathlib import Path

import numpy as np
import optax

import probjax as pj


def bigram_cross_entropy(vocabulary, text, held_out):
    """Of the pair counts, with the added count that suits the held-out text best."""
    counts = np.zeros((len(vocabulary), len(vocabulary)))
    before, after = vocabulary.windows(text, 1)
    np.add.at(counts, (before[:, 0], after), 1)
    before, after = vocabulary.windows(held_out, 1)
    tables = (counts + added for added in (0.01, 0.03, 0.1, 0.3, 1))
    return min(-np.log(t / t.sum(1, keepdims=True))[before[:, 0], after].mean() for t in tables)


def main(file, epochs):
    whole = file.read_text(encoding="utf-8-sig")
    cut = len(whole) * 9 // 10
    text, held_out = whole[:cut], whole[cut:]
    steps = epochs * (cut // 256 + 1)
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, steps))
    model = pj.nn.language_model(
        text, context=8, optimizer=optimizer, epochs=epochs, batch_size=256
    )
    print(model.trained.network)
    bigram = bigram_cross_entropy(model.vocabulary, text, held_out)
    print(f"Held-out nats a character: {model.cross_entropy(held_out):.3f}; bigram {bigram:.3f}")
    print("\nGreedy:", model.generate(held_out[:20], 100, temperature=0), sep="\n")
    print("\nSampled:", model.generate(held_out[:20], 300, temperature=0.8), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, nargs="?", help="any UTF-8 text")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    if args.file is None:
        parser.print_help()
    else:
        main(args.file, args.epochs)
