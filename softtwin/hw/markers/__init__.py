"""Tracking round markers on the bending actuator."""
