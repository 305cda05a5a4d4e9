"""The synthetic camera that views the bending actuator from the side."""
