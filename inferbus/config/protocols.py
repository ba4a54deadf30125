"""The built-in protocols, and what each can do. Their modules are imported only by a service that speaks them."""

from typing import NamedTuple


class Traits(NamedTuple):
    over_http: str  # a class in `inferbus.protocols`
    over_grpc: str | None = None
    versioned: bool = True
    merges: bool = True


BUILT_IN = {
    "http": Traits("http:PlainHttp", versioned=False, merges=False),
    "v1": Traits("v1:V1"),
    "v2": Traits("v2.rest:V2Rest", "v2.grpc:V2Grpc"),
    "tfserving": Traits("tfserving.rest:TfServingRest", "tfserving.grpc:TfServingGrpc"),
    "torchserve": Traits("torchserve.rest:TorchServeRest", "torchserve.grpc:TorchServeGrpc"),
    "seldon": Traits("seldon.rest:SeldonRest", "seldon.grpc:SeldonGrpc", versioned=False),
    "openai": Traits("openai:OpenAi", versioned=False),
}
