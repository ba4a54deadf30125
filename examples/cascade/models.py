"""Two classifiers of handwritten digits behind the V1 protocol: `python models.py [PORT]`."""

import sys

from aiohttp import web
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from inferbus.local.digits import split_digits

digits = split_digits()
MODELS = {"quick": LogisticRegression(C=0.01, max_iter=2000), "careful": ExtraTreesClassifier(200, random_state=0)}
for model in MODELS.values():
    model.fit(digits.training_images, digits.training_labels)


async def ready(request: web.Request) -> web.Response:
    return web.json_response({"ready": request.match_info["name"] in MODELS})


async def predict(request: web.Request) -> web.Response:
    try:
        chances = MODELS[request.match_info["name"]].predict_proba((await request.json())["instances"])
    except (KeyError, ValueError) as error:
        return web.json_response({"error": str(error)}, status=400)
    return web.json_response(
        {"predictions": [{"digit": int(row.argmax()), "confidence": row.max()} for row in chances]}
    )


app = web.Application()
app.add_routes([web.get("/v1/models/{name}", ready), web.post("/v1/models/{name}:predict", predict)])
port, host = int(sys.argv[1]) if sys.argv[1:] else 8080, sys.argv[2] if sys.argv[2:] else "127.0.0.1"
web.run_app(app, host=host, port=port, access_log=None)
