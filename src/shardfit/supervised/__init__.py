"""What every algorithm with a target shares: its table, its evaluation and its exports."""
