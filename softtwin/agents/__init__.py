"""Controllers, policies and estimators: all that turns readings into actions or estimates."""

from softtwin.agents.control.choosing import controller_for
from softtwin.agents.control.controller import Controller, Idle
from softtwin.agents.control.mpc import MPC
from softtwin.agents.control.pi import PI, Gains
from softtwin.agents.control.tuning import feedforward_for, pi_for, tune_pi
from softtwin.agents.policy import Policy

__all__ = [
    "MPC",
    "PI",
    "Controller",
    "Gains",
    "Idle",
    "Policy",
    "controller_for",
    "feedforward_for",
    "pi_for",
    "tune_pi",
]
