"""Sets that hold a language model's next token, on passages of the Python language reference."""

from pydoc_data.topics import topics

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import conformal.torch
from conformal import Calibrator

NAME = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)

text = " ".join(" ".join(dict.fromkeys(topics.values())).split())
tokens = torch.tensor(tokenizer(text, verbose=False).input_ids).unfold(0, 33, 33)
passages = tokens[torch.randperm(len(tokens), generator=torch.manual_seed(0))[:240]]
context, following = passages[:, :-1], passages[:, 1:]

calibrator = Calibrator("lac", alpha=0.2, logits=True, class_axis=-1)
loader = DataLoader(TensorDataset(context[:200], following[:200]), batch_size=10)
conformal.torch.fit(calibrator, model, loader, progress=True)

with torch.no_grad():
    logits = model(context[200:]).logits
sets = calibrator.predict(logits)
likeliest = sets[:1].to_list(order_by=logits[:1])[0][-1]
print(tokenizer.decode(context[200]), "...", [tokenizer.decode([token]) for token in likeliest[:8]])
print(f"Coverage {sets.contains(following[200:]).mean():.2f}, mean size {sets.sizes.mean():.0f}")
