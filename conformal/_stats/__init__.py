"""Pure functions of numbers: ranks, quantiles, bounds and tests."""
