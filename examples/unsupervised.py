"""Clusters, mixtures, densities and principal components."""

import matplotlib.pyplot as plt
import numpy as np

import probjax as pj

rng = np.random.default_rng(0)
sites = np.array([[0, 0], [6, 1], [2, 6]])
finds = sites[rng.integers(3, size=240)] + rng.normal(size=(240, 2))

table = pj.learn.elbow(finds, 5)
tuned = pj.learn.tune(pj.learn.gaussian_mixture, finds, k=[1, 2, 3], score="log_density", folds=3)
print(table, tuned.summary(), sep="\n")

figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
pj.plot.clusters(pj.learn.kmeans(finds, table.gap.idxmax()), finds, ax=axes[0, 0])
pj.plot.density(tuned.fit, finds, ax=axes[0, 1])
pj.plot.density(pj.learn.histogram(finds[:, 0]), finds[:, 0], ax=axes[1, 0])
pj.plot.density(pj.learn.kernel_density(finds), finds, ax=axes[1, 1])
figure.savefig("clusters.png")

# Pictures of a spot that wanders about a 12 by 12 frame.
pixels = np.indices((12, 12)).reshape(2, -1).T
images = np.exp(-np.sum((pixels - rng.normal(5.5, 1.5, (500, 1, 2))) ** 2, axis=2) / 8)
components = pj.learn.pca(images, 0.9)
error = np.mean((components.decode(components.encode(images)) - images) ** 2) ** 0.5
print(f"{len(components.shares)} components hold 90% of the variance; RMS error {error:.3f}")
pj.plot.component_images(components, (12, 12))[0, 0].figure.savefig("components.png")
