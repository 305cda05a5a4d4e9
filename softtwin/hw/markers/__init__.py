"""Tracking coloured markers on the bending actuator."""
