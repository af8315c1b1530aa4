"""One run: building its agent, training and testing it, and its folder."""
