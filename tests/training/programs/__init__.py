"""Ordinary Keras programs, in the styles of its guides, with tiny models.

Each is a function of `fit`, which it calls as it would `keras.Model.fit`, and of the folder that
`corpora.write` has filled. It gives the model that it has trained. Those in `portable` use nothing
but Keras and NumPy, and so suit any backend.
"""
