"""GRPO on a real model: what it learns, and its speed beside TRL's."""
