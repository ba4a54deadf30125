"""`tfserving`: TensorFlow Serving. A version that is all digits is a number, and any other is a label."""
