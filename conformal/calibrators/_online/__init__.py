"""Conformal prediction for streams."""
