"""Turning a lab's own logs, photos and videos into recordings."""
