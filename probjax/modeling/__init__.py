"""Statements, data binding, checks, the target, simulation and prediction, and the graph."""
