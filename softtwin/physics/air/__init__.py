"""The air supply: valves, pressure loops and the gas in each chamber."""
