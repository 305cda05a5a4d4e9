"""Builds the manual into a site, with its API and command-line reference. Run it as `python -m docsite`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
