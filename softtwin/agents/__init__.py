"""What turns observations into actions."""

from softtwin.agents.control.choosing import controller_for
from softtwin.agents.control.controller import Controller
from softtwin.agents.control.mpc import MPC
from softtwin.agents.control.pi import PI, Gains
from softtwin.agents.control.tuning import pi_for, tune_pi
from softtwin.agents.policy import Policy

__all__ = ["MPC", "PI", "Controller", "Gains", "Policy", "controller_for", "pi_for", "tune_pi"]
