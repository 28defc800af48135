"""The report that a user with a GPU can send in."""
