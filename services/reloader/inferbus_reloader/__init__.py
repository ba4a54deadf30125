"""The reloader: makes every TensorFlow Serving replica serve what its fleet should."""
