"""The hot loops: ranking, noise and rounding."""
