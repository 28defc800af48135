"""Driving, evaluating and saving a lesson's agent. A run is handed its lesson."""
