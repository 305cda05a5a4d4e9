"""Tracking a bending actuator that has no markers, by its outline.

Each picture is measured by itself, so that photos may come in any order and an error never carries over:

1. `view` crops and shrinks it, and `alignment` lines it up with the sample from the setup.
2. `scene` scores each pixel as body or background, and `search` follows the body from its base, roughly.
3. `edges` finds its two edges and its tip along that path, and `midline` fits a smooth curve between them.
4. `refusals` checks that the whole body was seen, and `tracker` gives points along it as if they were markers.
"""
