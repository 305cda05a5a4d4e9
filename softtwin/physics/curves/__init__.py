"""The curves that describe a soft body's shape, and their fits to markers."""
