"""One transition of one chain: NUTS, HMC, Metropolis, and Gibbs steps. Start at `base.py`."""
