"""A gallery of model functions, shared by the examples, tests and benchmarks."""
