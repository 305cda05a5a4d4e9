"""The board that drives the valves: its serial protocol, its driver, and building its firmware."""
