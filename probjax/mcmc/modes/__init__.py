"""Find the separate modes of a posterior, and estimate the probability mass of each.

In warm-up, `scouts.py` searches with many very short chains. `valleys.py` groups points into
*hills*, between which the density dips. `weighing.py` runs a short chain on each hill, from whose
draws `mass.py` estimates its mass, and `rescue.py` moves chains off hills of negligible mass.
After sampling, `review.py` decides whether the draws can be trusted to weigh the modes, and if not
`multimodal.py` words the problem.
"""
