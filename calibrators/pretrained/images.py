"""Named label sets from ResNet-50, calibrated through a DataLoader.

The images are shrunken crops of two photographs, each labelled by the model from the sharp crop.
Put your own labelled images in their place.
"""

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForImageClassification

import conformal.torch
from conformal import Calibrator

model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

rng, photos = np.random.default_rng(0), np.array(load_sample_images().images, np.float32)
photos = torch.tensor((photos / 255 - 0.45) / 0.225).permute(0, 3, 1, 2)
corners = rng.integers([2, 427 - 224, 640 - 224], size=(300, 3))
sharp = torch.stack([photos[at, :, y : y + 224, x : x + 224] for at, y, x in corners])
with torch.no_grad():
    labels = torch.cat([model(batch).logits.argmax(dim=1) for batch in sharp.split(20)])
images = interpolate(sharp, 128, mode="area")

calibrator = Calibrator("raps", logits=True, classes=model.config.id2label)
loader = DataLoader(TensorDataset(images[:200], labels[:200]), batch_size=20)
conformal.torch.fit(calibrator, model, loader, progress=True)

with torch.no_grad():
    logits = model(images[200:]).logits
sets = calibrator.predict(logits)
print(*sets.to_list(order_by=logits)[:3], sep="\n")
print(f"Coverage {sets.contains(labels[200:]).mean():.2f}, mean size {sets.sizes.mean():.1f}")
