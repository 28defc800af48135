"""The judge of the projects. It sees what a learner's `train` does, and nothing of its code."""
