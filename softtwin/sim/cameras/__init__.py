"""Synthetic cameras for the twins."""
