"""The jobs behind the commands, as Python functions that work for any robot."""
