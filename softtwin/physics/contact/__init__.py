"""Contact of a soft body with fixed obstacles, for the beam and the trunk alike."""
