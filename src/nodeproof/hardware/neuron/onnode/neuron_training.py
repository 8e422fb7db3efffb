"""One rank of the training workload, under torchrun. Its argument is the back end; it prints one line of JSON.

Every rank trains the same perceptron on the same seeded data, so a core that computes wrongly stands out from the
others. Between steps, all ranks add up whole numbers that fp32 holds exactly.
"""

import importlib
import importlib.util
import json
import os
import sys
from typing import Any, Callable, Tuple

STEPS = 60
STEPS_PER_SUM = 10
BATCH = 256
ELEMENTS = 1 << 20

# Imported by name, since PyTorch is on the node alone.
torch: Any = importlib.import_module("torch")
distributed: Any = importlib.import_module("torch.distributed")


def join(backend: str) -> Tuple[str, Any, Callable[[], None]]:
    """The back end, this rank's device, and what makes a lazy device run the work that it has been given."""
    if backend == "gloo":
        distributed.init_process_group("gloo")
        return backend, torch.device("cpu"), lambda: None
    # Left to choose, XLA takes the CPU when it finds nothing better.
    os.environ["PJRT_DEVICE"] = "NEURON"
    importlib.import_module("torch_neuronx")
    if backend == "neuron" or (backend == "auto" and not importlib.util.find_spec("torch_xla")):
        distributed.init_process_group("neuron")
        return "neuron", torch.device("neuron"), lambda: None
    importlib.import_module("torch_xla.distributed.xla_backend")
    xla = importlib.import_module("torch_xla.core.xla_model")
    distributed.init_process_group("xla")
    return "xla", xla.xla_device(), xla.mark_step


def wrong_elements(step: int, device: Any, flush: Callable[[], None]) -> int:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    pattern = ((torch.arange(ELEMENTS) + step) % 251 + 1).float()
    total = (pattern * (rank + 1)).to(device)
    distributed.all_reduce(total)
    flush()
    return int((total.cpu() != pattern * (ranks * (ranks + 1) // 2)).sum())


def main() -> None:
    backend, device, flush = join(sys.argv[1])
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(784, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)).to(device)
    inputs = torch.randn(BATCH, 784)
    labels = (inputs @ torch.randn(784, 10)).argmax(dim=1)
    inputs, labels = inputs.to(device), labels.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses, wrong = [], 0
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        flush()
        losses.append(round(loss.item(), 6))
        if (step + 1) % STEPS_PER_SUM == 0:
            wrong += wrong_elements(step, device, flush)
    report = {
        "rank": distributed.get_rank(),
        "ranks": distributed.get_world_size(),
        "backend": backend,
        "torch": str(torch.__version__),
        "losses": losses,
        "wrong": wrong,
    }
    # One short write, which the other ranks' output cannot split.
    os.write(1, f"\nnodeproof-training {json.dumps(report)}\n".encode())
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
