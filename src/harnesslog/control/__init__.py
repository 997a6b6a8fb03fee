"""Acts on runs when a scope asks for it: budgets, operator actions, recovery, checkpoints and branches."""
