"""One stage of training: its optimisers, schedule and checkpoints."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

from bqe_codec.errors import BqeError
from bqe_codec.frames.sequence import naming
from bqe_codec.postfilter.store import read_tensors, write_tensors
from bqe_codec.progress import progress
from bqe_codec.training.recipe import Stage

CHECKPOINT_FORMAT = 1
CHECKPOINT_SECONDS = 60
_VALIDATIONS = 10

# For each step, the sum over this process's samples; or, where their gradients are clipped, each one's in turn.
Losses = Callable[[range], Iterator[Tensor | Iterator[Tensor]]]


@dataclass(frozen=True)
class Team:
    """The processes that `torchrun` started, or this one alone."""

    rank: int = 0
    size: int = 1

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def add_up(self, tensors: list[Tensor]) -> None:
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))


def _optimisers(part: nn.Module, stage: Stage) -> list[torch.optim.Optimizer]:
    """Muon takes the matrices, if the recipe asks for it, and Adam the rest."""
    matrices = [p for p in part.parameters() if stage.optimiser == "muon" and p.dim() == 2 and min(p.shape) > 8]
    others = [p for p in part.parameters() if all(p is not matrix for matrix in matrices)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(others, stage.rate, fused=True)]
    if matrices:
        optimisers.append(torch.optim.Muon(matrices, stage.rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"))
    return optimisers


def _save(path: Path, part: nn.Module, optimisers: list[torch.optim.Optimizer], state: dict[str, float]) -> None:
    tensors = {f"weights/{name}": tensor for name, tensor in part.state_dict().items()}
    for which, optimiser in enumerate(optimisers):
        for index, values in optimiser.state_dict()["state"].items():
            tensors |= {f"{which}/{index}/{name}": tensor for name, tensor in values.items()}
    write_tensors(path, tensors, json.dumps({"format": CHECKPOINT_FORMAT, **state}))


def _restore(path: Path, part: nn.Module, optimisers: list[torch.optim.Optimizer]) -> tuple[int, float]:
    with naming(path):
        tensors, text = read_tensors(path)
        if (state := json.loads(text or "{}")).get("format") != CHECKPOINT_FORMAT:
            raise BqeError(f"is not a checkpoint of format {CHECKPOINT_FORMAT}")
    states, weights = [optimiser.state_dict() for optimiser in optimisers], {}
    for name, tensor in tensors.items():
        match name.split("/"):
            case ["weights", key]:
                weights[key] = tensor
            case [which, index, key]:
                states[int(which)]["state"].setdefault(int(index), {})[key] = tensor
    part.load_state_dict(weights)
    for optimiser, saved in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(saved)
    return state["step"], state["cpu_seconds"]


def _add_clipped(gradients: list[Tensor], loss: Tensor, parameters: list[nn.Parameter], stage: Stage) -> None:
    """A few samples have gradients a hundred times the usual size, and would drown out the rest of a small batch."""
    own = list(torch.autograd.grad(loss, parameters))
    share = min(1, (stage.clip or math.inf) / (float(nn.utils.get_total_norm(own)) + 1e-12))
    torch._foreach_add_(gradients, own, alpha=share / stage.batch)


def optimise(
    part: nn.Module,
    stage: Stage,
    steps: int,
    losses: Losses,
    validate: Callable[[int, float], None],
    checkpoint: Path,
    team: Team,
) -> None:
    """Train `part` from where `checkpoint` stopped."""
    optimisers, parameters = _optimisers(part, stage), list(part.parameters())
    first, spent = _restore(checkpoint, part, optimisers) if checkpoint.exists() else (0, 0.0)
    gradients = [torch.zeros_like(parameter) for parameter in parameters]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    started, saved = time.process_time(), time.monotonic()
    with progress(checkpoint.stem, steps, team.rank == 0) as report:
        if team.rank == 0 and not first and steps:
            validate(0, 0)
        for step, loss in enumerate(losses(range(first, steps)), first):
            torch._foreach_zero_(gradients)
            if not isinstance(loss, Tensor):
                for own in loss:
                    _add_clipped(gradients, own, parameters, stage)
            elif loss.requires_grad:  # a process may have no sample
                (loss / stage.batch).backward()
            team.add_up(gradients)
            norm = nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            share = min((step + 1) / min(100, 0.05 * steps + 1), 1, 1.25 * (1 - step / steps)) if stage.decay else 1
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = stage.rate * share
                optimiser.step()
            if not torch.isfinite(norm):  # only now, since asking waits for a GPU
                raise BqeError(f"training diverged at step {step}: lower the recipe's rate")
            done = report(step + 1)
            seconds = spent + (time.process_time() - started) * team.size
            if team.rank == 0 and (done == steps or done % max(steps // _VALIDATIONS, 250) == 0):
                validate(done, seconds)
            if team.rank == 0 and (done == steps or time.monotonic() - saved > CHECKPOINT_SECONDS):
                _save(checkpoint, part, optimisers, {"step": done, "cpu_seconds": seconds})
                saved = time.monotonic()
