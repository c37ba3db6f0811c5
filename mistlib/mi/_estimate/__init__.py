"""`estimate_mi`: one call from a user's data to a number, its uncertainty and its caveats."""
