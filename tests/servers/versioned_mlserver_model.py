"""Multiplies by its version. Version 3 does not load."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Times(MLModel):
    async def load(self):
        if self.version == "3":
            raise ValueError("the weights are missing")
        return True

    async def predict(self, payload):
        product = NumpyCodec.decode_input(payload.inputs[0]) * int(self.version)
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", product)])
