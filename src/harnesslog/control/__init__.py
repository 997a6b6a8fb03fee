"""Opt-in steering: budgets, operator actions, recovery, checkpoints and branches."""
