"""Whether a finished run has learned anything, and if not, why."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.run_folder import Metrics

FEWEST_ITERATIONS = 20  # a shorter run only tries the set-up
PLAIN_GAIN = 0.2  # of the reward's size
TRIAL_STEPS = 200
SURE = 2.0  # standard errors
SHORT_LIFE = 5  # steps
STILL = 1e-7  # the KL divergence of an update that changes nothing


def why_nothing_was_learned(learner: PPO, history: Sequence[Metrics]) -> str | None:
    """None if something was. It may step the task and restart its episodes, so the run must be over."""
    if len(history) < FEWEST_ITERATIONS:
        return None
    rewards = [row["reward"] for row in history]
    tenth = len(history) // 10
    first, last = rewards[:tenth], rewards[-tenth:]
    if min(last) - max(first) > PLAIN_GAIN * abs(fmean(last)):
        return None
    if all(row["kl"] < STILL and not row.get("imitation_error") for row in history):
        return "the updates hardly changed the policy. Raise --ppo.learning-rate"
    # A curve can't tell: the curriculum lowers it, and a run may have begun well.
    reward, survival = _trial(learner, acts=True)
    idle_reward, idle_survival = _trial(learner, acts=False)
    if _is_above(reward, idle_reward) or _is_above(survival, idle_survival):
        return None
    earned = f"{reward.mean():.3g} a step, and doing nothing earns {idle_reward.mean():.3g}"
    return f"the policy earns {earned}. {_cause(learner, history)}"


def _trial(learner: PPO, acts: bool) -> tuple[Tensor, Tensor]:
    """Each environment's reward and survival per step, in new episodes without exploration."""
    kept = learner.networks.weights.clone()
    with torch.no_grad():
        learner.networks.weights.mul_(float(acts))  # with all weights at zero, so is every action
        learner.networks.log_std.fill_(-20.0)
        learner.task.running.zero_()
        rollouts = (learner.roll_out() for _ in range(math.ceil(TRIAL_STEPS / learner.config.horizon)))
        sums = [torch.stack([rollout.rewards, rollout.failed, rollout.valid]).sum(1) for rollout in rollouts]
        learner.networks.weights.copy_(kept)
    reward, failures, steps = torch.stack(sums).sum(0).double()
    return reward / steps.clamp(min=1), 1 - failures / steps.clamp(min=1)


def _is_above(ours: Tensor, theirs: Tensor) -> bool:
    error = ((ours.var(correction=0) + theirs.var(correction=0)) / len(ours)).sqrt()
    return bool(ours.mean() - theirs.mean() > SURE * error + 1e-5 * theirs.mean().abs())


def _cause(learner: PPO, history: Sequence[Metrics]) -> str:
    late = history[len(history) // 2 :]
    failures = fmean(row["failures_per_minute"] for row in late) * learner.task.dt / 60
    if failures > 1 / SHORT_LIFE:
        life = 1 / failures
        return f"Episodes fail after {life:.1f} steps, too soon to learn from. Look at the start, and has_failed"
    rewards = [row["reward"] for row in history]
    if math.isclose(min(rewards), max(rewards), rel_tol=1e-5):
        return "The reward never changed, so no action is better than another. Add a term that tells progress"
    sizes = {name: abs(fmean(row[f"rewards/{name}"] for row in late)) for name in learner.task.reward_weights}
    largest = max(sizes, key=sizes.__getitem__)
    return (
        f"The term '{largest}' is {sizes[largest] / (sum(sizes.values()) or 1):.0%} of the reward. See that actions "
        "change it and that the policy senses what it needs for that, or give more --ppo.iterations"
    )
