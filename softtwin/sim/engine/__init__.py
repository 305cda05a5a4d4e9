"""What the rigs in PyBullet and in MuJoCo have in common.

The air, the material laws and the sensors are the twin's. Inertia, gravity, the payload, pushes and contact are the
engine's alone, so the simulators check each other.
"""
