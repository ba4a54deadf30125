"""`torchserve`: TorchServe, asked with a raw, V1 or V2 body and answered in the same form."""
