"""Sorts support tickets with a sentence-embedding model: each gets the label of the nearest example."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

MAX_TOKENS = 256


class Triage:
    def __init__(self, model: str, teams: dict[str, str], urgent: list[str], urgent_above: float) -> None:
        self._session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
        tokenizer = Tokenizer.from_pretrained(model)
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=MAX_TOKENS), Padding()
        self._tokenizer = tokenizer.compile()
        self._teams, self._team_vectors = list(teams), self._embed(list(teams.values()))
        self._urgent_vectors, self._urgent_above = self._embed(urgent), urgent_above

    def __call__(self, texts: list[str]) -> list[dict[str, object]]:
        vectors = self._embed(texts)
        teams = (vectors @ self._team_vectors.T).argmax(axis=1)
        urgencies = (vectors @ self._urgent_vectors.T).max(axis=1)
        return [
            {"team": self._teams[team], "urgency": round(float(urgency), 2), "urgent": urgency > self._urgent_above}
            for team, urgency in zip(teams, urgencies, strict=True)
        ]

    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        encoded = self._tokenizer.encode_batch(texts)
        ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self._session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        return np.float32(sums / np.linalg.norm(sums, axis=1, keepdims=True))
