"""The trunk's mechanics: a rod of soft segments that bend, twist and stretch."""
