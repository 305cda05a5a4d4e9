"""First guesses of a body's stiffnesses, gains and mass, from its drawing and its material."""
