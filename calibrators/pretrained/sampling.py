"""How many samples to draw for one good answer, and when a vote may stop early.

A small model is asked to pick the only animal, colour or fruit among four words.
"""

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from conformal import ListFilter, control_risk

NAME, N_SAMPLES = "google/flan-t5-small", 20
KINDS = {
    "an animal": ["cat", "horse", "tiger", "mouse", "whale", "sheep", "eagle", "frog"],
    "a color": ["red", "blue", "green", "yellow", "purple", "brown", "black", "pink"],
    "a fruit": ["apple", "banana", "lemon", "cherry", "mango", "peach", "grape", "pear"],
}
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSeq2SeqLM.from_pretrained(NAME)
rng, samples, truths = np.random.default_rng(0), [], []
torch.manual_seed(0)
for kind in rng.choice(list(KINDS), 300):
    others = [word for other, words in KINDS.items() if other != kind for word in words]
    truths.append(rng.choice(KINDS[kind]))
    words = rng.permutation([truths[-1], *rng.choice(others, 3, replace=False)])
    inputs = tokenizer(f"Which of these is {kind}: {', '.join(words)}?", return_tensors="pt")
    made = model.generate(
        **inputs, do_sample=True, num_return_sequences=N_SAMPLES, max_new_tokens=3
    )
    samples.append(
        [text.lower() for text in tokenizer.batch_decode(made, skip_special_tokens=True)]
    )
samples, old, new = np.array(samples), slice(200), slice(200, None)

# An earlier sample scores higher, so what is kept is the first few.
is_good = samples == np.array(truths)[:, None]
order = np.tile(-np.arange(N_SAMPLES), (len(samples), 1))
budget = ListFilter(0.2, min_true=1, rand=False).fit(order[old], is_good[old])
report = budget.evaluate(order[new], is_good[new])
print(f"Draw {report.mean_size:.0f} samples: {report.measured:.0%} of questions get a good one.")


def vote(answers, lead):
    """Return the winner and the samples used, once it is `lead` votes ahead."""
    for used in range(1, len(answers) + 1):
        distinct, counts = np.unique(answers[:used], return_counts=True)
        second, first = np.sort(np.r_[0, counts])[-2:]
        if first - second >= lead:
            break
    return distinct[counts.argmax()], used


leads = range(1, N_SAMPLES + 1)
votes = [[vote(answers, lead) for lead in leads] for answers in samples]
differs = np.array([[winner != own[-1][0] for winner, _ in own] for own in votes])
found = control_risk(differs[old], 0.1, settings=leads, method="rcps", delta=0.1, bound="binomial")
used = np.mean([own[found.index][1] for own in votes[new]])
print(f"Stop at a lead of {found.value}: {used:.1f} samples of {N_SAMPLES}.")
print(f"The winner differs from the full vote's on {differs[new, found.index].mean():.0%}.")
