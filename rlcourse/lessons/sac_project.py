"""Generated from notebooks/projects/sac.ipynb by tools/sync.py. Edit the notebook."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

BATCH, WARMUP_STEPS, LEARNING_RATE, TAU = 128, 100, 2e-3, 0.01


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def q_values(critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
    """[2, B]: one row for each critic."""
    inputs = torch.cat([observations, actions], dim=-1)
    return torch.stack([critic(inputs).squeeze(-1) for critic in critics])


def draw(actor: nn.Module, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [B, A] from -1 to 1, and their log-probabilities [B]."""
    mean, log_std = actor(observations).chunk(2, dim=-1)
    gaussian = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp(), validate_args=False)
    before = gaussian.rsample()
    actions = before.tanh()
    return actions, (gaussian.log_prob(before) - (1 - actions.square() + 1e-6).log()).sum(-1)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])  # only those that it steps
    optimizer.step()


class Learner:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.actor = mlp(inputs, 2 * outputs)  # a mean and a log_std for each component
        self.critics = nn.ModuleList(mlp(inputs + outputs, 1) for _ in range(2))
        self.targets = deepcopy(self.critics)
        self.log_alpha = nn.Parameter(torch.zeros(()))
        groups = self.critics.parameters(), [*self.actor.parameters(), self.log_alpha]
        self.optimizers = [torch.optim.Adam(g, LEARNING_RATE, fused=True) for g in groups]


def update(learner: Learner, batch: list[Tensor], gamma: float) -> None:
    observations, actions, rewards, reached, terminated = batch
    alpha = learner.log_alpha.detach().exp()
    with torch.no_grad():
        next_actions, log_probs = draw(learner.actor, reached)
        soft_values = q_values(learner.targets, reached, next_actions).amin(0) - alpha * log_probs
        targets = rewards + gamma * (1 - terminated) * soft_values
    errors = q_values(learner.critics, observations, actions) - targets
    descend(learner.optimizers[0], errors.square().mean())

    fresh, log_probs = draw(learner.actor, observations)
    actor_loss = (alpha * log_probs - q_values(learner.critics, observations, fresh).amin(0)).mean()
    entropy, target_entropy = -log_probs.detach().mean(), -actions.shape[-1]
    descend(learner.optimizers[1], actor_loss + learner.log_alpha * (entropy - target_entropy))

    with torch.no_grad():
        for slow, fast in zip(
            learner.targets.parameters(), learner.critics.parameters(), strict=True
        ):
            slow.lerp_(fast, TAU)


def train(make_env: Callable, total_steps: int, seed: int, gamma: float) -> tuple[Callable, ...]:
    torch.manual_seed(seed)
    env = make_env()
    low, high = env.action_space.low, env.action_space.high
    inputs, outputs = env.observation_space.shape[0], len(low)
    learner = Learner(inputs, outputs)
    replay = [torch.zeros(total_steps, *s) for s in ([inputs], [outputs], [], [inputs], [])]

    def stretched(action: Tensor) -> object:
        return low + (action.detach().numpy() + 1) / 2 * (high - low)

    observation, _ = env.reset(seed=seed)
    for step in range(total_steps):
        with torch.no_grad():
            action, _ = draw(learner.actor, torch.tensor(observation))
        reached, reward, terminated, truncated, _ = env.step(stretched(action))
        transition = observation, action, reward, reached, terminated
        for column, entry in zip(replay, transition, strict=True):
            column[step] = torch.as_tensor(entry)
        observation = env.reset()[0] if terminated or truncated else reached
        if step >= WARMUP_STEPS:
            rows = torch.randint(step + 1, (BATCH,))
            update(learner, [column[rows] for column in replay], gamma)

    def greedy(observation: object) -> Tensor:
        return learner.actor(torch.tensor(observation))[:outputs].tanh()

    def value(observation: object) -> float:
        return (
            q_values(learner.critics, torch.tensor(observation), greedy(observation)).min().item()
        )

    return lambda observation: stretched(greedy(observation)), value
