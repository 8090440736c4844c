"""NUTS, the grid and diagnostics. They know the family interface, and no family by name."""
