"""Attach an exported gripper to a rigid wrist in plain MuJoCo, and move a can from one place to another.

softtwin twin gripper --out gripper.toml
softtwin export gripper.toml --out gripper.xml
python examples/wrist.py  # Add --view to watch.
"""

import sys
import time

import mujoco
import numpy as np

SCENE = """
<mujoco>
  <option integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><position kp="2000" dampratio="1"/></default>
  <worldbody>
    <light pos="0.3 -0.5 1" dir="-0.3 0.5 -1"/>
    <geom type="plane" size="0.6 0.6 0.01" rgba="0.9 0.9 0.88 1"/>
    <body name="can" pos="0 0 0.04">
      <freejoint/>
      <geom type="cylinder" size="0.03 0.04" mass="0.04" rgba="0.85 0.3 0.2 1"/>
    </body>
    <body name="wrist" pos="0 0 0.35">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <joint name="turn" axis="0 0 1" armature="0.1"/>
      <geom type="cylinder" fromto="0 0 0.015 0 0 0.1" size="0.025" mass="1" rgba="0.35 0.35 0.38 1"/>
      <site name="flange"/>
    </body>
  </worldbody>
  <actuator>
    <position joint="x"/>
    <position joint="z"/>
    <position joint="turn"/>
  </actuator>
</mujoco>
"""

# Each row has a time in s, the wrist's x and z in m and its turn in rad, and the gripper's pressure in Pa.
PLAN = np.array(
    [
        (0.0, 0.0, 0.0, 0.0, 0),
        (1.0, 0.0, -0.19, 0.0, 0),  # Lower the open gripper.
        (2.0, 0.0, -0.19, 0.0, 60e3),  # Close it.
        (3.0, 0.0, -0.04, 0.0, 60e3),  # Lift.
        (4.5, 0.2, -0.04, 1.5, 60e3),  # Carry and turn.
        (5.0, 0.2, -0.04, 1.5, 60e3),
    ]
)

scene = mujoco.MjSpec.from_string(SCENE)
scene.attach(mujoco.MjSpec.from_file("gripper.xml"), site="flange", prefix="gripper/")
model = scene.compile()
data = mujoco.MjData(model)

viewer = None
if "--view" in sys.argv:
    import mujoco.viewer

    viewer = mujoco.viewer.launch_passive(model, data)

while data.time < PLAN[-1, 0]:
    *wrist, pressure = (np.interp(data.time, PLAN[:, 0], column) for column in PLAN.T[1:])
    data.ctrl[:3], data.ctrl[3:] = wrist, pressure
    mujoco.mj_step(model, data)
    if viewer:
        viewer.sync()
        time.sleep(model.opt.timestep)

x, _, z = data.body("can").xpos - model.body("can").pos
print(f"The can was carried {1e3 * x:.0f} mm, and lifted {1e3 * z:.0f} mm")
