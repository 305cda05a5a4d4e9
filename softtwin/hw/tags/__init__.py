"""A pose from an ArUco tag that a webcam sees."""
