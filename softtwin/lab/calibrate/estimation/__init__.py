"""Estimating parameters from data: the fit, the choice of its terms, and its intervals."""
