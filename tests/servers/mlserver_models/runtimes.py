import joblib
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse, ResponseOutput
from mlserver_sklearn import SKLearnModel
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression


class Sum(MLModel):
    async def predict(self, payload):
        rows = NumpyCodec.decode_input(payload.inputs[0])
        if (rows < 0).any():
            raise ValueError("a negative number")
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", rows.sum(axis=1))])


class Echo(MLModel):
    async def predict(self, payload):
        outputs = [
            ResponseOutput(name=given.name, shape=given.shape, datatype=given.datatype, data=list(given.data))
            for given in payload.inputs
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


class Iris(SKLearnModel):
    async def load(self):
        joblib.dump(LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True)), "iris/iris.joblib")
        return await super().load()
