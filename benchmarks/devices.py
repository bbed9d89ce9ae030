"""RAPS in PyTorch and JAX beside TorchCP, with the rows already on the device: a GPU, if any."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the device

import jax
import numpy as np
import torch

from common import duration, imagenet_like, median_times, print_machine, print_table
from conformal import Calibrator
from contenders import torchcp_on_tensors

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def finished(job):
    def run():
        result = jax.block_until_ready(job())
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return result

    return run


def rows(jobs, y):
    jobs = {name: finished(job) for name, job in jobs.items()}
    times = median_times(list(jobs.values()), 7)
    for (name, job), time in zip(jobs.items(), times, strict=True):
        cells = [name, duration(time), f"{times[0] / time:.1f}"]
        if y is not None:
            mask = np.asarray(found.cpu() if torch.is_tensor(found := job()) else found)
            cells += [f"{mask[np.arange(len(y)), y].mean():.3f}", f"{mask.sum(axis=1).mean():.2f}"]
        yield cells


if __name__ == "__main__":
    print_machine("torch", "jax", "torchcp")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "", jax.devices())
    probs, y = imagenet_like()
    arrays = *np.split(probs, 2), y[:25_000]
    old, new, labels = (torch.tensor(each, device=DEVICE) for each in arrays)
    jax_old, jax_new, jax_labels = map(jax.numpy.asarray, arrays)
    calibrator, peer = Calibrator("raps").fit(old, labels), torchcp_on_tensors("raps", old, labels)
    compiled = torch.compile(calibrator.to_torch().to(DEVICE), fullgraph=True)
    snapshot, jitted = calibrator.to_jax(), jax.jit(lambda own, p: own.predict(p).mask)
    predicting = {
        "TorchCP": lambda: peer(new),
        "`predict`, on tensors": lambda: calibrator.predict(new).mask,
        "`to_torch()`, compiled": lambda: compiled(new),
        "`to_jax()`, under `jit`": lambda: jitted(snapshot, jax_new),
    }
    print_table(["Sets", "Time", "x TorchCP", "Coverage", "Size"], rows(predicting, y[25_000:]))
    fitting = {
        "TorchCP": lambda: torchcp_on_tensors("raps", old, labels),
        "`fit`, on tensors": lambda: Calibrator("raps").fit(old, labels),
        "`fit`, on JAX arrays": lambda: Calibrator("raps").fit(jax_old, jax_labels),
    }
    print_table(["Calibration", "Time", "x TorchCP"], rows(fitting, None))
