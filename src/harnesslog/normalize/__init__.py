"""Turns native frames into neutral events, and folds those into runs. No I/O and no clock."""
