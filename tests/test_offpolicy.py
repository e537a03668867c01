"""The off-policy learners, on a problem whose answer is known."""

import pytest
import torch

from robo_rl.learn.offpolicy.actors import ChunkActor
from robo_rl.learn.offpolicy.config import OffPolicyConfig
from robo_rl.learn.offpolicy.methods import METHODS
from robo_rl.learn.offpolicy.replay import Replay, steps_of


def steps(rewards, operated, outcome, **settings):
    rows = torch.arange(len(rewards), dtype=torch.float32)[:, None]
    config = OffPolicyConfig(discount=0.5, **settings)
    return steps_of(rows, rows, torch.tensor(rewards, dtype=torch.float32), torch.tensor(operated) > 0, outcome, config)


@pytest.mark.parametrize(("outcome", "gain", "discount"), [("success", 1.0, 0), ("failure", 0.5, 0), ("cut", 0.5, 0.5)])
def test_only_a_cut_episode_is_valued_beyond_its_end(outcome, gain, discount):
    found = steps([0, 0, 1], [0, 0, 0], outcome, lookahead=1)
    assert found.gain.tolist() == [0, gain] and found.discount.tolist() == [0.5, discount]


def test_neither_lookahead_nor_chunk_crosses_a_takeover():
    found = steps([0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1], "cut", lookahead=3, chunk=3)
    assert found.later[:, 0].tolist() == [2, 2, 5, 5, 5]
    assert found.gain.tolist() == [0, 0, 0.875, 0.75, 0.5]
    assert found.chunk[:3, :, 0].tolist() == [[0, 1, 1], [1, 1, 1], [2, 3, 4]]


def test_half_of_a_batch_is_the_operators():
    replay = Replay()
    replay.episodes = {0: steps([0] * 3, [1] * 3, "success"), 1: steps([0] * 1000, [0] * 1000, "cut")}
    assert 128 <= replay.mixed(256, torch.Generator().manual_seed(0)).by_operator.sum() <= 132


def test_a_chunk_actor_acts_on_the_mean_of_its_predictions():
    actor = ChunkActor(3, 1, OffPolicyConfig(chunk=3))
    features, memory, actions = torch.randn(4, 1, 3), torch.zeros(1, actor.memory_size), []
    for row in features:
        action, memory = actor(row, memory)
        actions.append(action.item())
    chunks = actor.predicted(features[:, 0])[..., 0].tolist()
    assert actions[0] == pytest.approx(chunks[0][0])
    assert actions[3] == pytest.approx((chunks[3][0] + chunks[2][1] + chunks[1][2]) / 3, abs=1e-6)


def walk_to_zero(config, by_operator, generator):
    """A point on a line succeeds near zero. An operator steps toward it; anyone else, at random."""
    places, actions = [float(torch.rand(1, generator=generator)) * 2 - 1], []
    while abs(places[-1]) > 0.1 and len(places) < 12:
        noise = float(torch.rand(1, generator=generator)) * 2 - 1
        actions.append(0.3 * noise - 0.7 * places[-1] / abs(places[-1]) if by_operator else noise)
        places.append(min(max(places[-1] + 0.2 * actions[-1], -1), 1))
    features, outcome = (
        torch.tensor([[3 * place, 0] for place in places]),
        "success" if abs(places[-1]) <= 0.1 else "cut",
    )
    operated = torch.full((len(places),), by_operator)
    return steps_of(
        features, torch.tensor([*actions, 0.0])[:, None], torch.zeros(len(places)), operated, outcome, config
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "critic"), [("rlpd", "scalar"), ("rlpd", "categorical"), ("iql", "categorical"), ("bc", "scalar")]
)
def test_each_method_finds_the_way(method, critic):
    """The critics learn it from random steps alone."""
    config = OffPolicyConfig(method, critic, batch=64, width=32, discount=0.8, lookahead=1, learning_rate=3e-3)
    replay, generator, learner = Replay(), torch.Generator().manual_seed(0), METHODS[method](2, 1, config, seed=0)
    replay.episodes = {number: walk_to_zero(config, method == "bc", generator) for number in range(200)}
    for _ in range(1100):
        learner.update(replay)
    actor, places = learner.actor.module, torch.tensor([-0.7, -0.3, 0.3, 0.7])
    actions = actor(torch.stack([3 * places, 0 * places], 1), torch.zeros(4, actor.memory_size))[0][:, 0]
    assert (actions * places.sign()).max() < -0.2


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_few_clumsy_takeovers_overrule_only_a_base_policy_that_fails(method):
    """The base policy's action is the second feature, and always 0.5. The operator pulled the other way, once."""
    config, generator = OffPolicyConfig(method, batch=32, width=16), torch.Generator().manual_seed(0)
    features, replay = torch.cat([torch.randn(100, 1, generator=generator), torch.full((100, 1), 0.5)], 1), Replay()
    operated = torch.arange(100) < 10
    actions = torch.where(operated, -1.0, 0.5)[:, None]
    replay.episodes = {0: steps_of(features, actions, torch.zeros(100), operated, "cut", config)}
    departures = []
    for trust in (0.95, 0.0):
        learner = METHODS[method](2, 1, config, seed=0, has_base=True)
        for _ in range(150):
            learner.update(replay, trust)
        departures.append(learner.actor.module.departure(features).abs().mean().item())
    assert departures[0] < 0.05 and departures[1] > 0.3
