"""A robot and its air as one system of differential equations, solved by SciPy's LSODA. Materials are ideal."""

import numpy as np
from scipy import integrate, linalg

from softtwin.units import ATMOSPHERE


class BeamBody:
    """A beam whose angle is a polynomial in its length, by d'Alembert's principle on point masses."""

    chambers, size = 1, 8

    def __init__(self, beam):
        self.beam, powers = beam, np.arange(1, 5)
        at, weights = np.polynomial.legendre.leggauss(10)
        at, self.weights = (at + 1) / 2, weights / 2
        self.basis = np.outer(at, at)[..., None] ** powers  # At the nodes of the integral from 0 to each mass.
        self.spans = beam.length * np.outer(at, self.weights)
        self.springs = beam.bending_stiffness / beam.length * np.outer(powers, powers) / (powers[:, None] + powers - 1)

    def pose(self, y):
        return np.array([self.beam.base_angle + y[:4].sum()])

    def swept(self, y):
        return self.beam.moment_per_pressure * y[:4].sum(keepdims=True), self.beam.moment_per_pressure * y[4:].sum()

    def slope(self, y, pressure):
        beam, q, rate = self.beam, y[:4], y[4:]
        tangents = self.spans * np.exp(1j * (beam.base_angle + self.basis @ q))
        jacobian = 1j * np.einsum("mn,mnk->mk", tangents, self.basis)
        pull = (tangents * (self.basis @ rate) ** 2).sum(axis=1) - 1j * beam.gravity
        weighted = beam.mass * self.weights * jacobian.conj().T
        load = beam.moment_per_pressure * pressure - self.springs @ (q + beam.damping_time * rate)
        return np.r_[rate, np.linalg.solve((weighted @ jacobian).real, load + (weighted @ pull).real)]


class ArmBody:
    """The arm by Lagrange's equations, with no gravity, no lever term and no end stop."""

    chambers, size = 3, 4

    def __init__(self, arm):
        self.arm, self.gain = arm, np.array(arm.torque_per_pressure)

    def pose(self, y):
        return y[:2]

    def volumes(self, y):
        (sa, sb), (ca, cb) = np.sin(y[:2]), np.cos(y[:2])
        x, z = np.cos(self.arm.bellow_angles), np.sin(self.arm.bellow_angles)
        stretch, gradient = z * sa - x * sb * ca, np.array([z * ca + x * sb * sa, -x * cb * ca])
        droop = self.arm.droop * stretch
        return self.gain * stretch * (1 - droop / 2), self.gain * (1 - droop) * gradient

    def swept(self, y):
        volumes, gradient = self.volumes(y)
        return volumes, y[2:] @ gradient

    def slope(self, y, pressure):
        arm, (sine, cosine) = self.arm, (np.sin(y[0]), np.cos(y[0]))
        across, along = arm.mass * (arm.length * np.array([arm.gyration, arm.axial_gyration])) ** 2
        torque = self.volumes(y)[1] @ pressure - arm.stiffness * y[:2] - arm.damping * y[2:]
        torque += (across - along) * sine * cosine * np.array([-(y[3] ** 2), 2 * y[2] * y[3]])
        return np.r_[y[2:], torque / [across, across * cosine**2 + along * sine**2]]


class LightTrunkBody:
    """One massless, uniform segment. It stays a circular arc: two bends and an extension."""

    chambers, size = 3, 3

    def __init__(self, trunk):
        (self.segment,), self.lag = trunk.segments, trunk.damping_time
        each, angles = self.segment, np.array(self.segment.chamber_angles)
        moment, force = each.moment_per_pressure, each.force_per_pressure
        self.gradient = np.array([moment * np.sin(angles), -moment * np.cos(angles), np.full(3, force)])
        self.springs = np.array([each.bending_stiffness, each.bending_stiffness, each.axial_stiffness]) / each.length

    def pose(self, y):
        twist = [[0, 0, y[1], 0], [0, 0, -y[0], 0], [-y[1], y[0], 0, self.segment.length + y[2]], [0, 0, 0, 0]]
        return linalg.expm(twist)[:3, 3]

    def slope(self, y, pressure):
        return (self.gradient @ pressure / self.springs - y) / self.lag


def transient(body, air, setpoints):
    """The poses and pressures after each row of `setpoints`, which are held for 20 ms, from straight and vented."""
    valve, chamber, count = air.valve, air.chamber, body.chambers
    regulated, (kp, ki), offset = valve.kind == "regulator", air.gains(), getattr(valve, "offset", 0.0)

    def slope(_, y):
        (pressure, spool, sensed), state = y[: 3 * count].reshape(3, count), y[3 * count :]
        pressure = 1e5 * pressure
        motion = body.slope(state, pressure)
        swept, rate = body.swept(state) if hasattr(body, "swept") else (state @ body.gradient, motion @ body.gradient)
        travel = spool - offset
        opening = (travel - 0.9 * travel.clip(-valve.dead_band, valve.dead_band)) / (1 - 0.9 * valve.dead_band)
        port, inside = ATMOSPHERE + np.where(opening > 0, air.supply_pressure, 0.0), ATMOSPHERE + pressure
        high, low = np.maximum(port, inside), np.minimum(port, inside)
        slack = 1 - (np.maximum(low / high - valve.critical_ratio, 0) / (1 - valve.critical_ratio)) ** 2
        # The square root is made linear within a few Pa of the port, where its slope has no bound.
        passed = np.sign(port - inside) * high * slack / np.sqrt(abs(slack) + 1e-5)
        inflow = valve.conductance * np.where(opening > 0, opening, -valve.exhaust_ratio * opening) * passed
        volume, least = chamber.volume + swept, 0.2 * chamber.volume
        change = ATMOSPHERE * (inflow - chamber.leak * pressure) - inside * rate * (volume > least)
        command = np.clip(kp * (target - pressure), -1, 1) if regulated else held
        return np.r_[
            1e-5 * chamber.polytropic_index * change / np.maximum(volume, least),
            2 * np.pi * valve.bandwidth * (command - spool),
            (1e-5 * pressure - sensed) / air.sensor.response_time,
            motion,
        ]

    y, poses, pressures = np.zeros(3 * count + body.size), [], []
    target, integral = np.zeros((2, count))
    for setpoint in setpoints:
        for _ in range(20):
            target = target + np.clip(setpoint - target, -1e-3 * air.loop.slew_rate, 1e-3 * air.loop.slew_rate)
            error, room = target - 1e5 * y[2 * count : 3 * count], 0.1 + valve.dead_band + abs(offset)
            demand = kp * error + integral
            integral = np.where(abs(demand) < 1, np.clip(integral + 1e-3 * ki * error, -room, room), integral)
            held = demand.clip(-1, 1)
            y = integrate.odeint(slope, y, (0, 1e-3), tfirst=True, rtol=1e-6, atol=1e-8, mxstep=100_000)[-1]
        poses.append(body.pose(y[3 * count :]))
        pressures.append(1e5 * y[:count])
    return np.array(poses), np.array(pressures)
