"""Writes versions 1 to 3 of `sum` into a folder. Each multiplies its sums by its number."""

import sys

import tensorflow as tf


def export(folder, version):
    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64, "x")])
    def add_up(x):
        with tf.control_dependencies([tf.debugging.assert_non_negative(x, "a negative number")]):
            return {"y": tf.reduce_sum(x, axis=1) * version}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text"), tf.TensorSpec([None], tf.int64, "count")])
    def describe(text, count):
        return {"length": tf.strings.length(text), "next": count + 1, "text_bytes": text}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64, "x"), tf.TensorSpec([], tf.float64, "factor")])
    def scale(x, factor=tf.constant(10, tf.float64)):  # noqa: B008
        return {"y": x * factor}

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float64, "x")])
    def shares(x):
        return {"y": x / tf.reduce_sum(x)}

    signatures = {"serving_default": add_up, "describe": describe, "scale": scale, "shares": shares}
    module = tf.Module()
    module.functions = signatures
    tf.saved_model.save(module, f"{folder}/{version}", signatures)


if __name__ == "__main__":
    for version in (1, 2, 3):
        export(sys.argv[1], version)
