"""Field meta: what each column is, and how its values become bins."""
