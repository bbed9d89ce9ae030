"""Drop the claims of an answer until 90% of answers hold no false one.

A small model describes each country in three claims. They are checked against Unicode's CLDR data,
which `pip install babel` brings.
"""

import numpy as np
import pandas as pd
import torch
from babel import Locale
from babel.core import get_global
from babel.languages import get_official_languages
from babel.numbers import get_territory_currencies
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from conformal import ListFilter

NAME, ENGLISH = "google/flan-t5-base", Locale("en")
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSeq2SeqLM.from_pretrained(NAME)


@torch.no_grad()
def ask(questions):
    """Return each reply, and the log of the model's probability for it."""
    inputs = tokenizer(questions, padding=True, return_tensors="pt")
    made = model.generate(
        **inputs, max_new_tokens=6, return_dict_in_generate=True, output_scores=True
    )
    logs = model.compute_transition_scores(made.sequences, made.scores, normalize_logits=True)
    logs[made.sequences[:, 1:] == tokenizer.pad_token_id] = 0
    return tokenizer.batch_decode(made.sequences, skip_special_tokens=True), logs.sum(dim=1).numpy()


facts = []
for code, zones in sorted(get_global("territory_zones").items()):
    if code.isalpha():
        country, continent = ENGLISH.territories[code], zones[0].split("/")[0]
        spoken = get_official_languages(code, de_facto=True)
        money = [ENGLISH.currencies.get(each, "") for each in get_territory_currencies(code)]
        for question, truths in (
            (f"What is the official language of {country}?", map(ENGLISH.languages.get, spoken)),
            (f"What is the currency of {country}?", [name.split()[-1] for name in money if name]),
            (f"On which continent is {country}?", [continent]),
        ):
            facts.append((country, continent == "Europe", question, list(filter(None, truths))))

claims = pd.DataFrame(facts, columns=["country", "in_europe", "question", "truths"])
replies = [ask(batch.question.tolist()) for _, batch in claims.groupby(claims.index // 64)]
claims["reply"], claims["score"] = (np.concatenate(parts) for parts in zip(*replies, strict=True))
claims["is_true"] = [
    any(truth.lower() in claim.reply.lower() for truth in claim.truths)
    for claim in claims.itertuples()
]

# Split by answer, and never by claim.
countries = np.random.default_rng(0).permutation(claims.country.unique())
train, old, new = np.split(countries, [50, 150])
signals = np.c_[claims.score, np.eye(3)[claims.index % 3]]  # the confidence, and the kind of claim
is_train = claims.country.isin(train)
regression = LogisticRegression().fit(signals[is_train], claims.is_true[is_train])
claims["combined"] = regression.decision_function(signals)
answers = claims.groupby("country").agg(list)
old, new = answers.loc[old], answers.loc[new]

print(f"Unfiltered, {new.is_true.map(all).mean():.0%} of answers hold no false claim.")
for column, max_false in ("score", 0), ("score", 1), ("combined", 0):
    claim_filter = ListFilter(0.1, max_false=max_false).fit(old[column], old.is_true)
    report = claim_filter.evaluate(new[column], new.is_true)
    print(f"{column}, {max_false=}: {report.measured:.0%} right, {report.share_kept:.0%} kept")

by_topic = ListFilter(0.1, max_false=0).fit(old.score, old.is_true, groups=old.in_europe.map(all))
print("Cuts outside Europe and inside:", by_topic.threshold_)
for answer, keep in zip(new[:5].itertuples(), claim_filter.predict(new.combined), strict=False):
    print(answer.Index, answer.reply, "->", np.array(answer.reply)[keep].tolist())
