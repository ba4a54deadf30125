"""A model for MLflow to save as code. It adds its `bonus` to a row's `x`, or cannot be loaded."""

import os

import mlflow


class Adding(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self._bonus = context.model_config["bonus"]
        if self._bonus < 0 and not os.getenv("IS_SAVING"):
            raise RuntimeError("the weights are damaged")

    def predict(self, context, model_input, params=None):
        if (model_input["x"] < 0).any():
            raise ValueError(f"cannot score {model_input['name'].tolist()}")
        return model_input["x"] + self._bonus


mlflow.models.set_model(Adding())
