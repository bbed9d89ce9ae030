"""Sets of entity tags that cover every word of a sentence at once.

The sentences are made from templates. Put your own tagged ones in their place.
"""

import random

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from conformal import Calibrator

NAME = "dslim/bert-base-NER"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForTokenClassification.from_pretrained(NAME)

NAMES = {
    "PER": "Jordan Georgia Chelsea Austin Maria Ford Lincoln Okafor Chen Florence",
    "LOC": "Jordan Georgia Chelsea Austin Kenya Lyon Lincoln Amazon Osaka Florence",
    "ORG": "Ford Amazon Chelsea Nokia Shell Reuters Ajax Orange Siemens Airbus",
}
TEMPLATES = [
    "PER left ORG last year .",
    "ORG is growing in LOC , says PER , who was born in LOC .",
    "We heard from PER .",
    "They wrote a long report about LOC and then another about ORG .",
]
random.seed(0)
sentences = [random.choice(TEMPLATES).split() for _ in range(600)]
words = [[random.choice(NAMES.get(slot, slot).split()) for slot in each] for each in sentences]
tokens = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
labels = torch.full_like(tokens.input_ids, -100)  # only a word's first piece has a tag
for row, sentence in enumerate(sentences):
    for at, slot in enumerate(sentence):
        tag = f"B-{slot}" if slot in NAMES else "O"
        labels[row, tokens.word_to_tokens(row, at).start] = model.config.label2id[tag]
with torch.no_grad():
    logits = model(**tokens).logits

options = {"classes": model.config.id2label, "class_axis": -1, "ignore_label": -100}
calibrator = Calibrator("lac", logits=True, per_unit="all", **options)
sets = calibrator.fit(logits[:300], labels[:300]).predict(logits[300:])

tags = sets.to_list()[0]
print({word: tags[tokens.word_to_tokens(300, at).start] for at, word in enumerate(words[300])})
print(f"Sentences wholly covered: {sets.contains(labels[300:]).all(axis=1).mean():.2f}")
