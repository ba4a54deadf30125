"""Every model of the test's Triton, for its Python backend. The model's name picks what it does."""

import time

import numpy as np
import triton_python_backend_utils as triton


def add_up(x):
    if (x < 0).any():
        raise ValueError("a negative number")
    return x.sum(axis=1, keepdims=True)


def slowly(x):
    time.sleep(0.01)
    return add_up(x)


def reverse(x):
    return np.array([[cell[::-1] for cell in row] for row in x], object)


FUNCTIONS = {
    "shares": lambda x: x / x.sum(),
    "queue": slowly,
    "impatient": slowly,
    "reverse": reverse,
    "half": np.negative,
}


class TritonPythonModel:
    def initialize(self, arguments):
        self._name = arguments["model_name"]

    def execute(self, requests):
        inputs = [triton.get_input_tensor_by_name(each, "x") for each in requests]
        return [triton.InferenceResponse([self._answer(x)]) for x in inputs]

    def _answer(self, x):
        if self._name == "brain":  # numpy has no bfloat16, so it comes back as it is
            return triton.Tensor.from_dlpack("y", x.to_dlpack())
        return triton.Tensor("y", FUNCTIONS.get(self._name, add_up)(x.as_numpy()))
