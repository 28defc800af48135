"""The web edition, built from the committed notebooks and docs."""
