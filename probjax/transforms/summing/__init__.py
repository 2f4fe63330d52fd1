"""Sum discrete unknowns out of a target, by variable elimination. Start at `plan.py`."""
