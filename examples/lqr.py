"""Hold the arm against a push with LQR, designed on the twin's linear model."""

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

from softtwin.sim import ArmTwin

twin, level = ArmTwin(), np.full(3, 30e3)
model = twin.linearize(level, control_rate=100)
A, B, C = model.A, 1e3 * model.B, model.C  # The inputs are now in kPa.

# LQR weighs an error of 0.1° as much as 1 kPa.
cost = solve_discrete_are(A, B, C.T @ C / np.radians(0.1) ** 2, np.eye(3))
feedback = np.linalg.solve(np.eye(3) + B.T @ cost @ B, B.T @ cost @ A)

# A Kalman filter estimates the state, and the push as the offset of the setpoints that would have the same effect.
offsets = np.linalg.pinv(C @ np.linalg.solve(np.eye(len(A)) - A, B))  # The setpoints for each rad of the pose
wider_A = np.block([[A, B @ offsets], [np.zeros((2, len(A))), np.eye(2)]])
wider_B, wider_C = np.vstack([B, np.zeros((2, 3))]), np.hstack([C, np.zeros((2, 2))])
disturbance, noise = block_diag(0.1 * B @ B.T, 1e-6 * np.eye(2)), 1e-5 * np.eye(2)
covariance = solve_discrete_are(wider_A.T, wider_C.T, disturbance, noise)
correction = covariance @ wider_C.T @ np.linalg.inv(wider_C @ covariance @ wider_C.T + noise)


def deflection(controlled):
    """The arm's angle from its place, at each step of four seconds with a push of 1 N in the last three."""
    rig = twin.rig(control_rate=100)
    rig.reset(seed=0)
    for _ in range(200):
        reading = rig.step([level])
    estimate, angles = np.zeros(len(wider_A)), []
    for step in range(400):
        if step == 100:
            rig.set_load(tip_force=[1.0, 0.0, 0.0])
        estimate += correction @ (reading.pose[0] - model.pose - wider_C @ estimate)
        change = -feedback @ estimate[:-2] - offsets @ estimate[-2:] if controlled else np.zeros(3)
        reading = rig.step([level + 1e3 * change])
        estimate = wider_A @ estimate + wider_B @ change
        angles.append(np.degrees(np.linalg.norm(reading.true_pose[0] - model.pose)))
    return np.array(angles)


free, held = deflection(controlled=False), deflection(controlled=True)
print(f"Without control, the push moves the arm by {free.max():.2f} deg, and leaves it at {free[-1]:.2f} deg")
print(f"With LQR, it moves by {held.max():.2f} deg, and in the last second by at most {held[-100:].max():.2f} deg")
