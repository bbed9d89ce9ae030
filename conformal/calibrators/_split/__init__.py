"""Split conformal prediction: one threshold, or one for each group or class."""
