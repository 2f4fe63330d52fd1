"""Short versions of the runs whose full figures are in docs/networks.md."""

import gzip
import re
import runpy
from pathlib import Path

import numpy as np
import optax
import pytest

import probjax as pj
from benchmarks import vowels

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_the_vowel_mlp_beats_softmax_regression(reference_data):
    X, y = vowels.read(reference_data / "textbook" / "vowels.csv")
    assert X.shape == (2371, 9)
    scores = vowels.compare(X, y, np.random.default_rng(0).permutation(2371) % 5 == 0, rate=1e-3)
    assert scores.cross_entropy["mlp"] < scores.cross_entropy["softmax"] < 0.3


def test_the_language_model_beats_a_bigram_table(reference_data, capsys):
    example = runpy.run_path(EXAMPLES / "language_model.py")
    example["main"](reference_data / "textbook" / "shakespeare.txt", epochs=1)
    ours, bigram = re.search(r"character: (.*); bigram (.*)", capsys.readouterr().out).groups()
    assert float(ours) < float(bigram) - 0.3


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
def test_the_cnn_learns_fashion_mnist():
    X, y = runpy.run_path(EXAMPLES / "fashion_mnist.py")["read"](FASHION, "t10k")
    cnn = pj.nn.cnn((28, 28, 1), [8, 16], [128], 10)
    trained = pj.nn.train(cnn, X[:8000], y[:8000], optimizer=optax.adam(2e-3), epochs=3)
    assert np.mean(trained.classify(X[8000:]) == y[8000:]) > 0.8


def test_the_fashion_example_reads_its_files_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    pixels = np.random.default_rng(0).bytes(16 + 64 * 784)
    for part in ("train", "t10k"):
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        Path(f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8 + 64)))
    runpy.run_path(EXAMPLES / "fashion_mnist.py")["main"](tmp_path, epochs=2, mlp=False)
    assert {path.stem for path in tmp_path.glob("*.png")} == {"learning_curves", "feature_maps"}
