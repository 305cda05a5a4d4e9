"""The pose and the shape of a robot, from the markers and rigid bodies that motion capture has tracked."""
