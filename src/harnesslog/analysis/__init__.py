"""Pure functions that explain, price and compare runs, and write them in other formats."""
