"""What a run has to remember, besides its place in the data."""
