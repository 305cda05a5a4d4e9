"""The bending actuator's mechanics: a planar, large-deflection beam."""
