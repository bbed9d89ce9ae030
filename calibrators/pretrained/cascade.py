"""Let a small model answer where it is sure enough, and a judge pass on what it doubts.

The questions ask which of two countries a city is in. The facts are Unicode's CLDR data, which
`pip install babel` brings.
"""

import numpy as np
import torch
from babel import Locale
from babel.core import get_global
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from conformal import Selector, control_risk

COSTS = {"google/flan-t5-small": 77, "google/flan-t5-base": 248}  # millions of parameters


@torch.no_grad()
def chances(name, questions, options):
    """Return the model's probability for each of two options."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSeq2SeqLM.from_pretrained(name),
    )
    logs = []
    for start in range(0, len(questions), 50):
        rows = slice(start, start + 50)
        inputs = tokenizer(
            np.repeat(questions[rows], 2).tolist(), padding=True, return_tensors="pt"
        )
        labels = tokenizer(options[rows].ravel().tolist(), padding=True, return_tensors="pt")
        logits = model(**inputs, labels=labels["input_ids"]).logits.log_softmax(dim=-1)
        picked = logits.gather(2, labels["input_ids"][..., None])[..., 0]
        logs.append((picked * labels["attention_mask"]).sum(dim=1).reshape(-1, 2))
    return torch.cat(logs).softmax(dim=1).numpy()


rng, names = np.random.default_rng(0), Locale("en").territories
zones = {zone: code for zone, code in get_global("zone_territories").items() if code.isalpha()}
cities = rng.permutation(sorted(zones))
countries = np.array([names[zones[zone]] for zone in cities])
options = rng.permuted(np.c_[countries, np.roll(countries, 1)], axis=1)
questions = [
    f"Is {zone.split('/')[-1].replace('_', ' ')} in {first} or in {second}?"
    for zone, (first, second) in zip(cities, options, strict=True)
]
small, large = (chances(name, questions, options) for name in COSTS)
rows, old, new = np.arange(len(cities)), slice(250), slice(250, None)
small_is_right, large_is_right = (
    options[rows, p.argmax(axis=1)] == countries for p in (small, large)
)

# The cuts run from the cheapest to the safest, at which the large model answers everything.
cuts = np.r_[np.linspace(0.5, 1, 101), np.inf]
small_answers = small.max(axis=1)[:, None] >= cuts
losses = small_answers & (large_is_right & ~small_is_right)[:, None]
found = control_risk(losses[old], 0.05, settings=cuts, method="rcps", delta=0.1, bound="binomial")
cheap, dear = COSTS.values()
cost = cheap / dear + 1 - small_answers[new, found.index].mean()
print(f"Cut {found.value:.3f}: worse than the large model on {losses[new, found.index].mean():.1%}")
print(f"It costs {cost:.2f} of asking the large model every time.")

# As a judge of two answers, the large model's verdict stands only where it can be trusted.
judge = Selector(precision=0.85, delta=0.1).fit(large[old].max(axis=1), large_is_right[old])
stands = judge.predict(large[new].max(axis=1))
agreement = large_is_right[new][stands].mean()
print(f"{1 - stands.mean():.0%} are escalated, and {agreement:.0%} of the rest are right.")
