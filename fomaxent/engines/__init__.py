"""Ways to sum over the possible worlds, and the planner that chooses among them."""
