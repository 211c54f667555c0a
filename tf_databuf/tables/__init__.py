"""Turns arrays, tables and loaders into batches for the kernels, and stored batches into tables.

Nothing here knows of folders or keys. `snapshots/` stores what a `Source` gives.
"""
