"""The commands of `vqdqn`. Each imports what it needs, so help and config errors come at once."""
