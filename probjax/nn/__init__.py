"""Neural networks: layers, training by maximum likelihood, and a small language model."""

from probjax.nn.batchnorm import BatchNorm
from probjax.nn.dropout import Dropout
from probjax.nn.images import Conv, MaxPool
from probjax.nn.language import LanguageModel, Vocabulary, language_model, vocabulary
from probjax.nn.layers import Dense, Embedding, Flatten, Layer
from probjax.nn.networks import Residual, Sequential, cnn, mlp
from probjax.nn.trained import Trained
from probjax.nn.training import train

__all__ = [
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "LanguageModel",
    "Layer",
    "MaxPool",
    "Residual",
    "Sequential",
    "Trained",
    "Vocabulary",
    "cnn",
    "language_model",
    "mlp",
    "train",
    "vocabulary",
]
