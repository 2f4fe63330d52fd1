"""From a formula and a table to an ordinary model. Start at `building.py`.

In the order of the work:

1. `parsing.py` splits the text into terms, and `code.py` parses the Python inside them.
2. `table.py` reads the columns, and `expressions.py` evaluates the terms on them. `responses.py`
   and `designs.py` encode the results, and `arguments.py` records how, for new rows.
3. `predictors.py` makes a linear predictor, with `group_effects.py` and `smooths.py`.
4. `unknowns.py` gathers the parameters that one of the `families.py` needs. Their default priors
   come from `scales.py`, and `priors.py` puts the user's own in their place.
5. `function.py` is the model function that results.
"""
