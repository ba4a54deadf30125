"""KServe's own server. It has no host flag, so the two calls that bind are pointed at loopback."""

import grpc
import kserve
import numpy as np
import uvicorn
from kserve.errors import InvalidInput


def on_loopback():
    config, add_port = uvicorn.Config, grpc.aio._server.Server.add_insecure_port
    uvicorn.Config = lambda *arguments, **options: config(*arguments, **options | {"host": "127.0.0.1"})
    grpc.aio._server.Server.add_insecure_port = lambda self, at: add_port(self, at.replace("[::]", "127.0.0.1"))


def add_up(rows):
    if rows.ndim != 2 or rows.shape[1] != 3:
        raise InvalidInput("rows have three numbers")
    if (rows < 0).any():
        raise ValueError("a negative number")
    return rows.sum(axis=1)


class Sum(kserve.Model):
    async def predict(self, payload, headers=None):
        if isinstance(payload, dict):
            return {"predictions": add_up(np.array(payload["instances"])).tolist()}
        sums = add_up(payload.inputs[0].as_numpy())
        output = kserve.InferOutput("y", list(sums.shape), "FP64", sums.tolist())
        return kserve.InferResponse(payload.id or "none", self.name, [output])

    async def explain(self, payload, headers=None):
        return {"explanations": [[value / sum(row) for value in row] for row in payload["instances"]]}


if __name__ == "__main__":
    on_loopback()
    model = Sum("sum")
    model.ready = True
    kserve.ModelServer().start([model])
