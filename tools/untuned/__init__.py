"""A suite of small tasks that no default was made for."""
