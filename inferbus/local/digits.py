"""An example model server: `python -m inferbus.local.digits [PORT]`.

A support vector classifier for 8×8 images of handwritten digits, behind the V1 protocol. The data is
E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits", as shipped with scikit-learn.
"""

import sys
from typing import Any, NamedTuple

from aiohttp import web
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC


class Digits(NamedTuple):
    training_images: Any
    held_out_images: Any
    training_labels: Any
    held_out_labels: Any


def split_digits() -> Digits:
    images, labels = load_digits(return_X_y=True)
    return Digits(*train_test_split(images.astype(int), labels, test_size=0.5, random_state=0, stratify=labels))


def make_app() -> web.Application:
    digits = split_digits()
    classifier = SVC(gamma=0.001).fit(digits.training_images, digits.training_labels)

    async def ready(_: web.Request) -> web.Response:
        return web.json_response({"name": "digits", "ready": True})

    async def predict(request: web.Request) -> web.Response:
        try:
            labels = classifier.predict((await request.json())["instances"])
        except KeyError:
            return web.json_response({"error": 'send {"instances": [[64 pixels], …]}'}, status=400)
        except (TypeError, ValueError) as error:
            return web.json_response({"error": str(error)}, status=400)
        return web.json_response({"predictions": labels.tolist()})

    app = web.Application()
    app.add_routes([web.get("/v1/models/digits", ready), web.post("/v1/models/digits:predict", predict)])
    return app


if __name__ == "__main__":
    web.run_app(make_app(), host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8080, access_log=None)
