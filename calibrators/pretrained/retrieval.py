"""Keep enough passages that 90% of queries get a relevant one.

A query is the first line of a SciPy function's documentation. The passages are later paragraphs of
all the functions, and the relevant ones are its own.
"""

import inspect

import numpy as np
import torch
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal
from transformers import AutoModel, AutoTokenizer

from conformal import ListFilter

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)


@torch.no_grad()
def embed(texts):
    vectors = []
    for start in range(0, len(texts), 64):
        batch = texts[start : start + 64]
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=96, return_tensors="pt")
        sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(dim=1)
        vectors.append(torch.nn.functional.normalize(sums))
    return torch.cat(vectors)


queries, passages, owners = [], [], []
for module in integrate, interpolate, linalg, ndimage, optimize, signal:
    for _, function in inspect.getmembers(module, inspect.isfunction):
        first, *rest = (inspect.getdoc(function) or "").split("\n\n")
        if len(rest) >= 4:
            passages += rest[:4]
            owners += [len(queries)] * 4
            queries.append(first)

cosines, found = (embed(queries) @ embed(passages).T).topk(300)
relevant = np.array(owners)[found] == np.arange(len(queries))[:, None]
old, new = np.array_split(np.random.default_rng(0).permutation(len(queries)), 2)

# Some queries are near everything, so judge a passage against the others of its query.
for name, scores in ("As they are", cosines), ("Normalised", (cosines / 0.05).softmax(dim=1)):
    passage_filter = ListFilter(0.1, min_true=1).fit(scores[old], relevant[old])
    report = passage_filter.evaluate(scores[new], relevant[new])
    print(f"{name}: {report.measured:.0%} of queries get a hit, in {report.mean_size:.1f} passages")
