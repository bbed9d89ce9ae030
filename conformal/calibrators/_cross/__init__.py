"""CV+, the jackknife+ and cross-conformal sets."""
