"""PPO on our env beside the same PPO on the MuJoCo arm, the env's share of its time, and the controllers' latency."""

import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from benchmarks.peers import MujocoArmEnv, arm_errors, arm_winner
from benchmarks.timing import Row, duration, print_rows, race
from softtwin.agents import controller_for
from softtwin.agents.policy_learning import learner, recipe_for
from softtwin.envs import open_task
from softtwin.envs.sb3 import SB3VecEnv
from softtwin.physics import Arm
from softtwin.robots.arm import TRACK as ARM_TRACK
from softtwin.robots.bend import TRACK as BEND_TRACK


def recipe_model(task):
    return learner(task.id, "ppo", recipe_for(task.id), 0, randomize=True)


def same_ppo(like, envs, n_steps=None):
    """The network and the update of `like`, on plain observations."""
    same = {name: getattr(like, name) for name in ("batch_size", "n_epochs", "gamma", "gae_lambda")}
    network = {name: like.policy_kwargs[name] for name in ("net_arch", "optimizer_kwargs")}
    return PPO("MlpPolicy", envs, n_steps=n_steps or like.n_steps, policy_kwargs=network, device="cpu", **same)


def rows():
    ours, setting = recipe_model(ARM_TRACK), arm_winner()[0].setting
    size, steps = ours.n_envs, ours.n_envs * ours.n_steps
    plain = same_ppo(ours, SB3VecEnv(ARM_TRACK.id, size, randomize=True))
    serial = same_ppo(ours, DummyVecEnv([lambda: MujocoArmEnv(Arm(), setting)] * size))
    processes = same_ppo(ours, SubprocVecEnv([lambda: MujocoArmEnv(Arm(), setting)] * 8), steps // 8)
    models = (plain, ours, serial, processes)
    *our_times, in_series, in_processes = race(*(lambda model=model: model.learn(steps) for model in models), rounds=2)
    processes.env.close()
    peer = min((in_series, "PPO on MuJoCo in `DummyVecEnv`"), (in_processes, "PPO on MuJoCo in `SubprocVecEnv`"))
    for work, seconds in zip(("PPO on `ArmTrack`", "`train policy ArmTrack --algorithm ppo`"), our_times, strict=True):
        yield Row(work, "a step", seconds / steps, f"{peer[1]} ({setting})", peer[0] / steps, 2, arm_errors())


def env_share(task):
    model, spent = recipe_model(task), []
    envs = model.get_env().unwrapped
    step = envs.step_wait

    def timed():
        start = time.perf_counter()
        result = step()
        spent.append(time.perf_counter() - start)
        return result

    envs.step_wait = timed
    steps = model.n_envs * model.n_steps
    model.learn(steps)
    spent.clear()
    start = time.perf_counter()
    model.learn(4 * steps, reset_num_timesteps=False)
    return sum(spent) / (time.perf_counter() - start)


def latencies(task, choice):
    tracking, seconds = open_task(task.id, randomize=True), []
    controller = controller_for(choice, tracking)
    for seed in range(6):
        observations, _ = tracking.reset(seed)
        controller.reset()
        for _ in range(tracking.episode_steps):
            start = time.perf_counter()
            actions = controller(observations)
            seconds.append(time.perf_counter() - start)
            observations, _, _ = tracking.step(actions)
    return np.percentile(seconds, [50, 99])


def main():
    torch.set_num_threads(1)
    print_rows(rows())
    print("| | The env's share of PPO's time (target 10 %) | MPC step: median | 99th percentile (target 2 ms) |")
    print("|---|---|---|---|")
    for task in (ARM_TRACK, BEND_TRACK):
        median, high = map(duration, latencies(task, "mpc"))
        print(f"| `{task.id[9:-3]}` | {100 * env_share(task):.1f} % | {median} | {high} |")
    print()


if __name__ == "__main__":
    main()
