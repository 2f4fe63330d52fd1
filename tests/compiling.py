"""Compiling for tests that run a program only a few times."""

import jax


def quick(function):
    """jit without the optimising that takes most of a test's time."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version__.startswith("0.10."):
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options)
