"""Read and rerun traced functions. No other package looks inside a model's jaxpr.

`core.Program` is a traced function. Its `flow.Flow` lists the operations as *steps*, and gives each
value a numbered *slot*; the rest of the library refers to a model's values by their slots.

- To run steps: `running`, `host` (in NumPy), `compact`, and `offsets` (accurately near a bound).
- To follow axes and entries: `alignment`, `axes`, `indexing`, `entries` and `shares`.
- To find linear and quadratic parts: `degree`, `expansion`, `polynomial` and `monomials`.
- To compare traces: `digest` and `matching`. To trace through NumPy calls: `followed`.
"""
