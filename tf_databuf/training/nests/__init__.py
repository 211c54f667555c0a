"""State that TensorFlow doesn't track: nests of NumPy, JAX and PyTorch arrays and plain values.

Nothing here imports JAX or PyTorch. A value of theirs exists only once the program has.
"""
