"""A task of one's own: point the arm at a goal, and come to rest there."""

import numpy as np

import softtwin
from softtwin.envs import TaskEnv, TaskSettings


class Point(TaskEnv):
    """The episode ends when the arm rests within 1° of the goal. Each step until then costs its distance."""

    settings = TaskSettings(episode_seconds=4.0)
    observation_size = 2

    def start(self, draw):
        goal = draw("goal", -self.scale, self.scale, 2)
        return {"goal": goal, "steps_near": 0}

    def observe(self, reading):
        return (self.episode["goal"] - reading.pose) / self.scale

    def reward(self, reading):
        return -self.distance(reading) / self.scale

    def terminate(self, reading):
        near = self.distance(reading) < np.radians(1)
        self.episode["steps_near"] = (self.episode["steps_near"] + 1) * near
        return self.episode["steps_near"] * self.layout.dt >= 0.3

    def distance(self, reading):
        offset = self.episode["goal"] - reading.pose
        return np.sqrt(np.einsum("ra,ra->r", offset, offset))


softtwin.register_task("mylab/Point-v0", Point, robot="arm")
