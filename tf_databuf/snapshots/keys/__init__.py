"""Python's share of a snapshot's key: code, values and files that the graph does not hold."""
