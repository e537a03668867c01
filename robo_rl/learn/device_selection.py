"""Builds a worker's share of a task on the best device that works."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from robo_rl.config import Config
from robo_rl.errors import DeviceError, InputError, first_line
from robo_rl.learn.footprint import require_room
from robo_rl.learn.workers import Workers
from robo_rl.physics.devices import usable_device
from robo_rl.robots.description import Robot
from robo_rl.tasks.task import Reward, Task

GPU_BATCH = 4  # times the CPU's number of robots, on each GPU: launches cost the same however many there are


def build_on_device(
    kind: type[Task], config: Config, robot: Robot, rewards: Sequence[Reward], workers: Workers, may_grow: bool
) -> tuple[Config, Task]:
    """Also returns the config of all workers together, in which `num_envs` suits the device if it `may_grow`."""

    def on(device: str) -> tuple[Config, Task]:
        grows = may_grow and device.startswith("cuda")
        whole = replace(config, num_envs=config.num_envs * GPU_BATCH * workers.size) if grows else config
        if workers.size > 1 and device.startswith("cuda"):
            torch.cuda.set_device(usable_device(device))  # NCCL works on the current one
        share = math.ceil(whole.num_envs / workers.size)
        own = replace(whole, device=device, num_envs=share, seed=workers.own_seed(whole.seed))
        if device == "cpu":
            require_room(own, workers.local_size, lambda count: kind(replace(own, num_envs=count), robot, rewards))
        return whole, kind(own, robot, rewards)

    gpu = f"cuda:{workers.local_rank}" if workers.size > 1 else "cuda"
    if workers.size > 1 and config.device.startswith("cuda:"):
        raise InputError("each worker takes a GPU of its own. Give --device cuda, and choose by CUDA_VISIBLE_DEVICES")
    if kind.vision(config) and config.device.startswith("cuda"):
        raise InputError("a camera policy trains on the CPU only. Give --device cpu")
    if config.device != "auto":
        return on(gpu if config.device == "cuda" else config.device)
    if not workers.any(_gpu_suits(kind, config, robot, rewards))[0]:
        return on("cpu")
    fault = None
    try:
        built = on(gpu)
        _try_out(built[1])
    except (DeviceError, RuntimeError, TypeError) as error:  # also torch's own: a GPU may be full, or too old
        fault = first_line(error)
    if not (faults := [text for text in workers.facts(fault) if text]):
        return built
    if workers.leads:
        logging.getLogger("robo_rl").warning("note: training on the CPU, as it failed on the GPU: %s", faults[0])
    return on("cpu")


@torch.no_grad()
def _try_out(task: Task) -> None:
    """A user's reward term or task may be written for the CPU alone."""
    before = task.state_dict()
    task.reset_ended()
    task.step(task.action)
    task.load_state_dict(task.state_dict() | before)  # a term may have put something of its own on the task


def _gpu_suits(kind: type[Task], config: Config, robot: Robot, rewards: Sequence[Reward]) -> bool:
    """Warp takes MuJoCo's place only when asked. Which engine a task needs shows in its scene."""
    if kind.vision(config) or not torch.cuda.is_available():
        return False
    return "cuda" in kind(replace(config, device="cpu", num_envs=1), robot, rewards).engine.devices
