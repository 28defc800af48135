"""The course's look, and the picture of a run as it trains. No pyplot, and no widgets."""
