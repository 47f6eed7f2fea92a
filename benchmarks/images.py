"""Convolutional networks beside PyTorch: `python -m benchmarks.images [case ...]`.

Needs PyTorch, Pillow and the four Fashion-MNIST files (Debian: dataset-fashion-mnist).
"""

import argparse
import gzip
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import glmnet_bridge as gb
from glmnet_bridge import nn

BATCH, EPOCHS = 128, 2


def fashion_mnist(folder: Path, part: str):
    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def torch_twin(graph: nn.Graph):
    """The same chain of layers in PyTorch."""
    from torch import nn as peer

    layers, shapes = [], graph.table()["shape"]
    for layer, source in zip(graph.layers.values(), shapes, strict=False):
        match layer:
            case nn.Convolution(filters, size, stride, padding):
                layers.append(peer.Conv2d(source[-1], filters, size, stride, padding))
            case nn.Dense(units):
                layers.append(peer.Linear(source[-1], units))
            case nn.MaxPool(size, stride):
                layers.append(peer.MaxPool2d(size, stride))
            case nn.BatchNorm():
                layers.append(peer.BatchNorm2d(source[-1]))
            case nn.Activation("relu"):
                layers.append(peer.ReLU(inplace=True))
            case nn.Flatten():
                layers.append(peer.Flatten())
    model = peer.Sequential(*layers)
    assert sum(weights.numel() for weights in model.parameters()) == graph.n_params
    return model


def torch_seconds(graph: nn.Graph, images, codes, memory_format: str) -> float:
    """Time the steps alone, on images converted beforehand and after a warm-up."""
    import torch

    torch.set_num_threads(gb.get_num_threads())
    layout = getattr(torch, memory_format)
    model = torch_twin(graph).to(memory_format=layout)
    optimiser = torch.optim.Adam(model.parameters(), 0.003, fused=True)
    x = torch.tensor((images[:, None] - images.mean()) / images.std(), dtype=torch.float32)
    y = torch.tensor(codes, dtype=torch.int64)

    def steps(order):
        for rows in order.split(BATCH):
            optimiser.zero_grad()
            eta, wanted = model(x[rows].contiguous(memory_format=layout)), y[rows].ravel()
            torch.nn.functional.cross_entropy(eta.reshape(len(wanted), -1), wanted).backward()
            optimiser.step()

    steps(torch.arange(3 * BATCH))
    return timed(lambda: [steps(torch.randperm(len(x))) for _ in range(EPOCHS)])[0]


def race(network: str, images, labels, codes, repeats: int) -> None:
    options = {"epochs": EPOCHS, "batch_size": BATCH, "validation": None, "progress": False}
    times = defaultdict(list)
    for _ in range(repeats):
        seconds, result = timed(lambda: gb.fit_images(images, labels, network=network, **options))
        times["glmnet_bridge, whole call"].append(seconds)
        for layout in ("contiguous_format", "channels_last"):
            times[f"PyTorch, {layout}"].append(torch_seconds(result.graph, images, codes, layout))
    for name, seconds in times.items():
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{network}, {name:27} {statistics.median(seconds):.2f} s ({spread})")


def report(title: str, training, test, **options) -> None:
    seconds, result = timed(lambda: gb.fit_images(*training, progress=False, **options))
    score = result.evaluate(*test)
    spelt = "character_error" in score
    characters = f", {1 - score.character_error:.2%} of characters" if spelt else ""
    print(f"{title}: {1 - score.error:.2%} right{characters}; {seconds:.1f} s", flush=True)


def lenet5_speed(arguments) -> None:
    images, labels = fashion_mnist(arguments.data, "train")
    race("lenet5", images, labels, labels, arguments.repeats)


def lenet5_accuracy(arguments) -> None:
    training, test = (fashion_mnist(arguments.data, part) for part in ("train", "t10k"))
    for seed in range(arguments.repeats):
        report(f"lenet5, seed {seed}", training, test, seed=seed)


def lenet3_speed(arguments) -> None:
    images, labels = gb.character_images(2560)
    _, codes = np.unique(labels.view("U1"), return_inverse=True)
    race("lenet3", images, labels, codes.reshape(len(labels), -1), arguments.repeats)


def lenet3_accuracy(_) -> None:
    training, test = gb.character_images(20_000, seed=0), gb.character_images(5_000, seed=1)
    report("lenet3", training, test, network="lenet3")
    pixels = nn.Graph.chain(nn.Input(24, 72), nn.Flatten(), nn.Dense(4 * 32))
    for rate in (0.001, 0.0003, 0.0001):
        options = {"network": pixels, "epochs": 30, "learning_rate": rate}
        report(f"logistic regression, learning rate {rate}", training, test, **options)


CASES = {
    case.__name__: case for case in (lenet5_speed, lenet5_accuracy, lenet3_speed, lenet3_accuracy)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases:
        CASES[name](arguments)
