"""Shortlists that hold the right answer, from a reranker and candidates of unequal number.

The task is to find a SciPy function's name from the first line of its documentation.
"""

import random

import torch
from scipy import linalg, signal, stats
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from conformal import Calibrator, pad_candidates

NAME = "cross-encoder/ms-marco-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME)


@torch.no_grad()
def rerank(query, names):
    pairs = tokenizer([query] * len(names), names, padding=True, return_tensors="pt")
    return model(**pairs).logits


random.seed(0)
docs = {name: getattr(m, name).__doc__ for m in (linalg, signal, stats) for name in m.__all__}
names, candidates, logits, truth = sorted(filter(docs.get, docs)), [], [], []
for name in random.sample(names, 400):
    # A retriever finds some names, and now and then not the right one.
    found = sorted(
        {*random.sample(names, random.randint(2, 19)), *[name][: random.random() < 0.97]}
    )
    candidates.append(found)
    logits.append(rerank(docs[name].strip().splitlines()[0], found))
    truth.append(found.index(name) if name in found else -1)

calibrator = Calibrator("lac", logits=True, absent_label=-1)
calibrator.fit(pad_candidates(logits[:200], width=20), truth[:200])
sets = calibrator.predict(pad_candidates(logits[200:], width=20))

print([candidates[200][at] for at in sets.to_list()[0]], "of", len(candidates[200]))
print(f"Coverage {sets.contains(truth[200:]).mean():.2f}, mean size {sets.sizes.mean():.1f}")
