"""Unknown functions of time, place or a predictor, for `m.process`."""
