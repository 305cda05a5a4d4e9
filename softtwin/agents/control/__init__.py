"""Model-based controllers: PI, PI with feedforward, and MPC."""
