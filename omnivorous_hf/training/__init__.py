"""The recipe, the objective and the loop."""
