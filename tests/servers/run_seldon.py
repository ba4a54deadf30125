"""Seldon's own microservice. It has no host flag, so it is run with its address changed to loopback."""

import inspect

from seldon_core import microservice
from seldon_core.flask_utils import SeldonMicroserviceException


class Sum:
    def predict(self, rows, names, meta=None):
        if isinstance(rows, str | bytes):
            return rows.upper()
        if isinstance(rows, dict):
            return rows
        if rows.ndim != 2 or rows.shape[1] != 3:
            raise SeldonMicroserviceException("rows have three numbers")
        if (rows < 0).any():
            raise ValueError("a negative number")
        return rows.sum(axis=1, keepdims=True)

    def send_feedback(self, features, names, reward, truth, routing=None):
        return [[reward]]

    def tags(self):
        return {"model": "sum"}


if __name__ == "__main__":
    exec(inspect.getsource(microservice).replace("0.0.0.0", "127.0.0.1"), vars(microservice))
    microservice.main()
