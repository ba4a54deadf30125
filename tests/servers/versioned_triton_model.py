"""Multiplies by its version. Version 3 does not load."""

import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        self._version = int(arguments["model_version"])
        if self._version == 3:
            raise ValueError("the weights are missing")

    def execute(self, requests):
        inputs = [triton.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        return [triton.InferenceResponse([triton.Tensor("y", x * self._version)]) for x in inputs]
