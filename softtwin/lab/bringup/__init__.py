"""Bringing up a rig: its file, its devices and the doctor's checks."""
