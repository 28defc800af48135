from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from rlcourse import NonFiniteError, UsageError
from rlcourse.buffers import EpisodeBuffer
from rlcourse.data import Rollout
from rlcourse.priorities import SumTree
from rlcourse.replay import ReturnReplay, TransitionReplay

SPACES = spaces.Box(0, 1e6, (1,)), spaces.Discrete(3)


def numbered(first, steps, copies=1, ends=None, reset=False):
    """A rollout whose rows are numbered, so that each can be recognised in every column."""
    number = torch.arange(first, first + steps * copies).view(steps, copies)
    ends = torch.zeros(steps, copies, dtype=torch.long) if ends is None else ends
    return Rollout(
        observations=number[..., None].float(),
        actions=number % 3,
        rewards=-number.float(),
        next_observations=number[..., None].float() + copies,
        terminated=ends == 1,
        truncated=ends == 2,
        starts=torch.full((steps, copies), reset),
    )


@given(st.integers(1, 30), st.lists(st.integers(1, 40), min_size=1, max_size=5), st.booleans())
def test_a_replay_holds_the_latest_rows_whole(capacity, sizes, prioritised):
    replay, added = TransitionReplay(*SPACES, capacity, 0.6 * prioritised), 0
    for size in sizes:
        replay.add(numbered(added, size))
        added += size
    torch.manual_seed(0)
    batch = replay.sample(1500)
    number = batch.observations[:, 0]
    assert set(number.tolist()) == set(range(max(added - capacity, 0), added))
    assert torch.equal(batch.rewards, -number)
    assert torch.equal(batch.actions, number.long() % 3)
    assert torch.equal(batch.next_observations[:, 0], number + 1)
    assert (batch.weights == 1).all()


def test_priorities_give_the_papers_probabilities_and_weights():
    torch.manual_seed(0)
    replay = TransitionReplay(*SPACES, 3, priority_exponent=1.0)
    replay.add(numbered(0, 3))
    replay.set_priorities(torch.arange(3), tensor([1.0, 2.0, 5.0]))
    batch = replay.sample(40_000, importance_exponent=1.0)
    assert (batch.rows.bincount() / 40_000).tolist() == pytest.approx(
        [0.125, 0.25, 0.625], abs=0.012
    )
    torch.testing.assert_close(batch.weights, tensor([1, 0.5, 0.2])[batch.rows])
    replay.add(numbered(3, 1))  # replaces row 0, and gets the highest priority so far
    batch = replay.sample(1000, importance_exponent=1.0)
    torch.testing.assert_close(batch.weights, tensor([0.4, 1, 0.4])[batch.rows])


def test_the_exponent_flattens_priorities_and_zero_is_not_lost():
    torch.manual_seed(0)
    replay = ReturnReplay(*SPACES, 5, priority_exponent=0.5)
    replay.add(torch.zeros(3, 1), torch.zeros(3).long(), torch.arange(3.0), tensor([0, 1e-4, 4e-4]))
    batch = replay.sample(2000)
    torch.testing.assert_close(batch.probabilities, (tensor([1.0, 10, 20]) / 31)[batch.rows])
    assert set(batch.returns.tolist()) == {0, 1, 2}


@given(st.lists(st.integers(0, 4), min_size=1, max_size=33).filter(any))
def test_the_tree_equals_a_search_through_cumulative_sums(weights):
    tree, total = SumTree(len(weights)), sum(weights)
    tree[np.arange(len(weights))] = np.array(weights)
    points = np.arange(total) + 0.5
    assert (
        tree.find(points / total).tolist() == np.searchsorted(np.cumsum(weights), points).tolist()
    )
    assert (tree[tree.find(np.array([0.0, 1.0]))] > 0).all()


def test_no_empty_slot_is_drawn_after_many_updates_of_wild_sizes():
    random, tree = np.random.default_rng(0), SumTree(1000)
    for _ in range(2000):  # 100,000 updates, with repeated slots among them
        tree[random.integers(601, size=50)] = 10 ** random.uniform(-6, 6, 50)
        found = tree.find(np.append(random.random(30), [0, 1 - 2**-53, 1]))
        assert (tree[found] > 0).all()
    tree[np.arange(601)] = 1e-6
    assert tree.total == pytest.approx(601e-6, rel=1e-12)


@pytest.mark.parametrize("rows", [0, 3, 13])
def test_a_saved_replay_holds_only_its_rows_and_behaves_the_same(rows):
    first, second = (TransitionReplay(*SPACES, 10, 0.7) for _ in range(2))
    first.add(numbered(0, rows))
    first.set_priorities(torch.arange(len(first)), torch.arange(len(first)) + 2.0)
    assert len(first.state_dict()["rewards"]) == min(rows, 10)
    second.load_state_dict(first.state_dict())
    batches = []
    for replay in (first, second):
        replay.add(numbered(50, 2))
        torch.manual_seed(0)
        batches.append(vars(replay.sample(100)))
    torch.testing.assert_close(*batches)


def test_images_stay_bytes_and_a_replay_too_big_is_refused_with_its_size():
    screens = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    assert TransitionReplay(screens, SPACES[1], 5).frames.ring.dtype == torch.uint8
    with pytest.raises(UsageError, match=r"would need 7,497\.0 GB"):
        TransitionReplay(screens, SPACES[1], 10**9)


def test_an_empty_replay_and_a_nan_priority_are_errors():
    replay = TransitionReplay(*SPACES, 4, 0.5)
    with pytest.raises(UsageError, match="empty"):
        replay.sample(1)
    with pytest.raises(NonFiniteError, match="priority"):
        replay.set_priorities(tensor([0]), tensor([torch.nan]))


@given(st.integers(0, 1000), st.lists(st.integers(1, 6), min_size=1, max_size=6))
def test_episodes_are_the_same_however_the_rollouts_cut_them(seed, lengths):
    ends = torch.randint(8, (sum(lengths), 2), generator=torch.Generator().manual_seed(seed))
    assembler, found, start = EpisodeBuffer(), [], 0
    for length in lengths:
        found += assembler.add(numbered(2 * start, length, 2, ends[start : start + length]))
        start += length
    expected = []
    for copy in range(2):
        steps = []
        for t, end in enumerate(ends[:, copy].tolist()):
            steps.append(2 * t + copy)
            if end in (1, 2):
                expected.append((steps, steps[-1] + 2, end == 1))
                steps = []
    summary = [((-e.rewards).tolist(), e.final_observation.item(), e.terminated) for e in found]
    assert sorted(summary) == sorted(expected)


def test_an_endless_episode_is_handed_over_and_one_cut_by_a_reset_is_dropped():
    assembler = EpisodeBuffer(longest=6)
    assert assembler.add(numbered(0, 3)) == assembler.add(numbered(100, 3, reset=True)) == []
    (episode,) = assembler.add(numbered(103, 3))
    assert (episode.observations[:, 0].tolist(), episode.terminated) == ([*range(100, 106)], False)


def test_a_long_episodes_length_is_not_held_against_the_next():
    assembler = EpisodeBuffer(longest=6)
    assembler.add(numbered(0, 5))
    (episode,) = assembler.add(numbered(5, 3, ends=tensor([[1], [0], [0]])))
    assert (len(episode.rewards), episode.terminated) == (6, True)


def test_the_typical_reward_follows_the_rows_held_and_reads_only_the_new_ones():
    replay, added = TransitionReplay(*SPACES, 2500), 0
    assert replay.typical_reward == 1
    replay.add(replace(numbered(0, 1), rewards=tensor([[1e30]])))  # it must leave no trace
    assert replay.typical_reward == pytest.approx(1e30)
    early = deepcopy(replay.state_dict())
    for size in (2500, 3, 1100, 1390, 20, 6000):
        replay.add(numbered(added, size))
        added += size
        held = np.arange(added - 2500, added)
        assert replay.typical_reward == pytest.approx(np.sqrt(np.mean(held**2.0)), rel=1e-12)
    replay.column("rewards")[(added + 1251) % 2500] = torch.nan  # far from the next row
    replay.add(numbered(added, 1))
    assert np.isfinite(replay.typical_reward)
    replay.load_state_dict(early)
    assert replay.typical_reward == pytest.approx(1e30)
