"""From a legal graph to a Program: the order of the steps, and the memory of every value."""
