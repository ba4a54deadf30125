"""TorchServe's worker imports torch only for this class. The real package is several gigabytes."""


class Tensor:
    pass
