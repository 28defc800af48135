"""Plumbing that a learner need not read."""
