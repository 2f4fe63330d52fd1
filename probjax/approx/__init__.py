"""Quick approximations to a posterior. `approximate.py` is the place to start.

Each method finds some normal distributions that resemble the density of a `Space`. `importance.py`
draws from those and weighs the draws, and `judgement.py` says whether the result can be trusted.
"""
