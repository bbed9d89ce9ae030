"""Next-token sets for distilgpt2, with 50,257 classes, calibrated through partial_fit."""

import argparse
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from common import print_machine, print_table
from conformal import Calibrator

MODEL, CONTEXT, PASSAGES = "distilbert/distilgpt2", 128, 160


def rows(text):
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"]
    passages = torch.tensor(tokens[: len(tokens) // CONTEXT * CONTEXT]).reshape(-1, CONTEXT)
    passages = passages[np.random.default_rng(0).permutation(len(passages))[:PASSAGES]]
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    calibrators = {name: Calibrator(name) for name in ("lac", "aps", "raps")}
    outcomes = defaultdict(list)
    for index, passage in enumerate(passages):
        with torch.no_grad():
            probs, y = model(passage[None]).logits[0, :-1].softmax(dim=1), passage[1:]
        for name, calibrator in calibrators.items():
            fitting = index < len(passages) // 2
            result = calibrator.partial_fit(probs, y) if fitting else calibrator.predict(probs)
            if not fitting:
                outcomes[name].append([result.contains(y), result.sizes])
    for name, calibrator in calibrators.items():
        covered, sizes = np.hstack(outcomes[name])
        figures = f"{covered.mean():.3f}", f"{sizes.mean():.0f}", f"{np.median(sizes):.0f}"
        yield name, f"{calibrator.n_:,} + {len(sizes):,}", *figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="by default, the Python language reference")
    path = parser.parse_args().text
    print_machine("torch", "transformers")
    header = ["Score", "Tokens", "Coverage", "Mean size", "Median"]
    text = path.read_text("utf-8") if path else "\n".join(dict.fromkeys(topics.values()))
    print_table(header, rows(" ".join(text.split())))
