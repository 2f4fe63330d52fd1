"""Classify Fashion-MNIST with a small CNN, and draw its learning curves and feature maps.

    python examples/fashion_mnist.py FOLDER [--epochs 20] [--mlp]

FOLDER holds the four idx .gz files of Xiao, Rasul and Vollgraf (2017). Debian's package
dataset-fashion-mnist puts them in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import optax

import probjax as pj


def read(folder, part):
    """Images with pixels in [-1, 1], and their labels."""

    def numbers(name, header):
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = numbers("images-idx3", 16).reshape(-1, 28, 28, 1)
    return images / np.float32(127.5) - 1, numbers("labels-idx1", 8)


def draw_feature_maps(network, image):
    outputs = network.layer_outputs(image[None])
    maps = [image[..., 0], *outputs[1][0].transpose(2, 0, 1), *outputs[4][0].transpose(2, 0, 1)]
    figure, axes = plt.subplots(4, 8, figsize=(9, 5), layout="constrained")
    for ax, picture in zip([axes[0, 0], *axes[1:].flat], maps, strict=True):
        ax.imshow(picture, cmap="gray")
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, title in zip(axes[:, 0], ["image", "first layer", "second layer"], strict=False):
        ax.set_title(title)
    figure.savefig("feature_maps.png")


def main(folder, epochs, mlp):
    if mlp:
        network = pj.nn.mlp((28, 28, 1), [128, 16], 10)
    else:
        network = pj.nn.cnn((28, 28, 1), channels=[8, 16], hidden=[128], outputs=10)
    print(network)
    X, y = read(folder, "train")
    X_test, y_test = read(folder, "t10k")
    optimizer = optax.adam(optax.cosine_decay_schedule(2e-3, epochs * math.ceil(len(X) / 64)))
    settings = {"optimizer": optimizer, "epochs": epochs, "weight_decay": 1e-4}
    # The held-out images only draw the curves: they choose nothing.
    trained = pj.nn.train(network, X, y, validation=(X_test, y_test), **settings)
    print(trained.history)
    print(f"Held-out accuracy: {np.mean(trained.classify(X_test) == y_test):.2%}")
    pj.plot.learning_curves(trained).figure.savefig("learning_curves.png")
    if not mlp:
        draw_feature_maps(trained.network, X_test[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", help="where the four .gz files are")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--mlp", action="store_true", help="train an MLP of the same size instead")
    args = parser.parse_args()
    if args.folder is None:
        parser.print_help()
    else:
        main(args.folder, args.epochs, args.mlp)
