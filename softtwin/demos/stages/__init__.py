"""The stages of the demo. Each gives its sections of the report."""
