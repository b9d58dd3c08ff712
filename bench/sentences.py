"""Real sentence embeddings: Debian's one-line package descriptions, through all-MiniLM-L6-v2.

`python -m bench.sentences FILE.npz` writes the few that the tests use.
"""

import subprocess
import sys
from pathlib import Path
from shutil import which

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
KEPT = Path("build/sentences.npy")
TEST_SECTIONS = ("fonts", "games", "gnu-r", "localization", "mail", "sound")


def descriptions():
    """Each different description with its package's section, in a fixed random order. Empty without APT's lists."""
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True) if which("apt-cache") else None
    found = {}
    for package in listing.stdout.split("\n\n") if listing else ():
        fields = dict(line.split(": ", 1) for line in package.splitlines() if ": " in line)
        if "Description" in fields and "Section" in fields:
            found[fields["Description"]] = fields["Section"]
    pairs = sorted(found.items())
    return [pairs[place] for place in np.random.default_rng(0).permutation(len(pairs))]


def embedded(texts):
    """At unit length, as float32. The model is downloaded from Hugging Face."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    vectors = np.empty((len(texts), 384), np.float32)
    for some in np.array_split(np.argsort([len(text) for text in texts]), 1 + len(texts) // 64):
        ids = np.array([tokenizer.encode(texts[place]).ids for place in some], np.int64)  # padded with zeros
        ids = ids[:, ids.any(axis=0)]
        mask = (ids > 0).astype(np.int64)
        (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors[some] = (tokens * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def sentence_embeddings():
    """20,000 of them, made once; None where there are no descriptions to be had."""
    if not KEPT.exists() and (pairs := descriptions()[:20_000]):
        KEPT.parent.mkdir(exist_ok=True)
        np.save(KEPT, embedded([text for text, _ in pairs]))
    return np.load(KEPT) if KEPT.exists() else None


if __name__ == "__main__":
    pairs = descriptions()
    groups = [[text for text, own in pairs if own == section][:120] for section in TEST_SECTIONS]
    vectors = embedded([text for group in groups for text in group])
    codes = np.rint(vectors * 127 / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.int8)
    np.savez_compressed(sys.argv[1], vectors=codes, sections=np.repeat(TEST_SECTIONS, list(map(len, groups))))
