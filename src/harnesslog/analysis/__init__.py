"""Pure functions of runs: comparing them, and writing them in other formats."""
