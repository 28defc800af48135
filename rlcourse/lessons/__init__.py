"""Each module here is generated from its notebook by tools/sync.py. Edit the notebook."""
