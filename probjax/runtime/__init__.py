"""Devices, the compiled-code cache, progress, storage, errors and problems."""

import os

import jax

__version__ = "0.5.0"
# Other versions trace other operations, and round differently. A checkpoint needs to know.
SOFTWARE = f"probjax {__version__}, jax {jax.__version__}"

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
