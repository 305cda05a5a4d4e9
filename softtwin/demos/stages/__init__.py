"""The stages of the demo. Each returns one section of the report."""
