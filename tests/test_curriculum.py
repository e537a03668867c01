import pytest
import torch

from robo_rl.tasks.curriculum import WINDOW, AlpGmm
from support import make_task


def in_corner(conditions):
    return (conditions[:, 0] > 0.7) & (conditions[:, 1] < 0.3)


@pytest.mark.parametrize("seed", range(3))
def test_sampler_goes_where_the_score_changes_not_where_it_is_high(seed):
    """The corner is 9% of the square. Its score falls steadily, while the best scores lie elsewhere and stay."""
    sampler = AlpGmm(2, torch.Generator().manual_seed(seed))
    for step in range(24):
        conditions = sampler.sample(WINDOW // 4)
        sampler.record(conditions, torch.where(in_corner(conditions), -0.05 * step, 0.2 * conditions[:, 1]))
    drawn = sampler.sample(4000)
    assert in_corner(drawn).float().mean() > 0.3
    assert ((drawn >= 0) & (drawn <= 1)).all()
    assert ((drawn[:, 0] < 0.3) & (drawn[:, 1] > 0.7)).float().mean() > 0.01  # it still explores


def test_sampler_stays_uniform_while_nothing_changes():
    sampler = AlpGmm(2, torch.Generator().manual_seed(0))
    for _ in range(10):  # once around its ring of episodes
        sampler.record(sampler.sample(WINDOW), torch.ones(WINDOW))
    assert in_corner(sampler.sample(4000)).float().mean() == pytest.approx(0.09, abs=0.02)


def test_chosen_conditions_reach_the_engine():
    task = make_task("walk", curriculum="alp_gmm", randomize={"friction": (1, 3), "mass": (1, 2), "link_mass": 1})
    task.reset_ended()
    chosen = dict(zip(task.episodes.names, task.episodes.conditions.T, strict=True))
    assert chosen["friction"].std() > 0.1
    assert torch.allclose(task.engine.friction, 1 + 2 * chosen["friction"])
    assert torch.allclose(task.engine.mass_scale[:, 0], 1 + chosen["mass"])
