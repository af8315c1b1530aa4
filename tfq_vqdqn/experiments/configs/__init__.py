"""The schema of a run, where configs come from, and checking one before anything runs."""
