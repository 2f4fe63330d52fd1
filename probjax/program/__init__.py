"""The only reader of jaxprs: tracing, dependence, axes, evaluation in NumPy, and rewriting."""
