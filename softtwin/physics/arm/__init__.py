"""The spherical arm's mechanics: a rigid link on a soft joint."""
