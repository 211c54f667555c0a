"""Streams of a language model's rows: packed documents, and mixtures by weight."""
