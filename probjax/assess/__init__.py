"""Cross-validation, leave-one-out, predictive checks and calibration."""
