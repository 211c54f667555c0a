"""Measures each part beside its peers. `make bench` runs them all."""
