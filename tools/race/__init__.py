"""The course against Stable-Baselines3. Needs the `benchmark` extra."""
