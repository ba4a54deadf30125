"""The official messages, loaded without the rest of TensorFlow, which takes ten seconds and 500 MB to start."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec


@contextmanager
def without_tensorflow() -> Iterator[None]:
    """Meanwhile `tensorflow` is an empty package. Afterwards a user's hook can still import the real one."""
    spec = None if "tensorflow" in sys.modules else find_spec("tensorflow")
    if spec:
        sys.modules["tensorflow"] = module_from_spec(spec)
    try:
        yield
    finally:
        for name in list(sys.modules) if spec else ():
            if name.partition(".")[0] == "tensorflow":
                del sys.modules[name]


with without_tensorflow():
    from tensorflow.core.framework import tensor_pb2, types_pb2
    from tensorflow_serving.apis import get_model_metadata_pb2 as metadata_pb2
    from tensorflow_serving.apis import model_pb2, predict_pb2

__all__ = ["metadata_pb2", "model_pb2", "predict_pb2", "tensor_pb2", "types_pb2", "without_tensorflow"]
