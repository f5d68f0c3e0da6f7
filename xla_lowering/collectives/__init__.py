"""Early rewrites of collectives. They know no chip, so all processes agree on their order."""
