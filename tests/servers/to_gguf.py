"""Turns two small models from the Hugging Face hub into GGUF files for llama.cpp, which ships no converter."""

import json

import gguf
import ml_dtypes  # noqa: F401  it teaches numpy bfloat16
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

CHAT, EMBEDDER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"


def read(model, name):
    with open(hf_hub_download(model, name), encoding="utf-8") as file:  # noqa: PTH123
        return json.load(file)


def begin(model, path, architecture):
    config, writer = read(model, "config.json"), gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    named = {names.get_name(name, (".weight", ".bias")): value.astype("float32") for name, value in weights.items()}
    named.pop(None, None)
    return config, writer, named, read(model, "tokenizer.json")


def finish(writer, tensors):
    for name, value in tensors.items():
        is_large = value.ndim == 2 and name.startswith("blk")
        writer.add_tensor(name, value.astype("float16") if is_large else value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def vocabulary(tokenizer):
    words = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    return words, [gguf.TokenType.CONTROL if word in special else gguf.TokenType.NORMAL for word in words]


def write_chat_model(path):
    config, writer, tensors, tokenizer = begin(CHAT, path, gguf.MODEL_ARCH.LLAMA)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    words, kinds = vocabulary(tokenizer)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(words)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(read(CHAT, "tokenizer_config.json")["chat_template"])
    # llama.cpp rotates neighbouring rows of a head, where Hugging Face pairs its two halves.
    head = config["hidden_size"] // config["num_attention_heads"]
    order = np.arange(head).reshape(2, -1).T.ravel()
    for name, value in tensors.items():
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            tensors[name] = value.reshape(-1, head, value.shape[1])[:, order].reshape(value.shape)
    finish(writer, tensors)


def write_embedder(path):
    config, writer, tensors, tokenizer = begin(EMBEDDER, path, gguf.MODEL_ARCH.BERT)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    words, kinds = vocabulary(tokenizer)
    writer.add_tokenizer_model("bert")
    # llama.cpp marks the start of a word, where BERT marks its other pieces.
    writer.add_token_list([w if w.startswith("[") and w != "[" else w[2:] if w[:2] == "##" else f"▁{w}" for w in words])
    writer.add_token_types(kinds)
    writer.add_token_type_count(config["type_vocab_size"])
    finish(writer, {name: value for name, value in tensors.items() if not name.startswith("cls")})
