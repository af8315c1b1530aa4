"""Agents: the one episode loop, DQN, tabular methods, evaluation and saving."""
