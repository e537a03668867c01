"""The workers of one training under `torchrun`, and what passes between them. Alone, nothing does."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import uuid4

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from robo_rl.errors import TrainingError, first_line

PATIENCE = timedelta(minutes=10)  # for a worker that compiles, or whose machine has fallen silent


class Workers:
    """Every worker must make the same calls in the same order. Only tensors travel, and nothing is unpickled."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size
        self.leads = rank == 0
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0)) if size > 1 else 0
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if size > 1 else 1

    def own_seed(self, seed: int) -> int:
        return seed if self.leads else int(np.random.SeedSequence([seed, self.rank]).generate_state(1)[0])

    def total(self, values: Tensor) -> Tensor:
        """Bit for bit the same on all workers."""
        if self.size > 1:
            with _noticing_loss():
                dist.all_reduce(values := values.clone(memory_format=torch.contiguous_format))
        return values

    def mean(self, values: Tensor) -> Tensor:
        return values if self.size == 1 else self.total(values) / self.size

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any worker has it set."""
        return (self.total(torch.tensor(flags, dtype=torch.int32)) > 0).tolist()

    def averaged(self, numbers: Mapping[str, float]) -> dict[str, float]:
        """Each metric's mean over the workers."""
        means = self.mean(torch.tensor([*numbers.values()], dtype=torch.float64))
        return dict(zip(numbers, means.tolist(), strict=True))

    def follow(self, values: Tensor) -> None:
        """Overwrites `values` with the leader's."""
        if self.size > 1:
            with _noticing_loss():
                dist.broadcast(values, 0)

    def rows(self, values: Tensor) -> list[Tensor]:
        """Each worker's `values`, in order of rank. Their first axes may differ in length."""
        if self.size == 1:
            return [values]
        lengths = self.total(torch.eye(self.size, dtype=torch.long)[self.rank] * len(values)).tolist()
        padded = values.new_zeros(max(*lengths, 1), *values.shape[1:])
        padded[: len(values)] = values
        parts = [torch.empty_like(padded) for _ in lengths]
        with _noticing_loss():
            dist.all_gather(parts, padded)
        return [part[:length] for part, length in zip(parts, lengths, strict=True)]

    def contents(self, own: bytes) -> list[bytes]:
        return [part.numpy().tobytes() for part in self.rows(torch.from_numpy(np.frombuffer(own, np.uint8).copy()))]

    def facts(self, own: Any) -> list[Any]:
        """Each worker's value, as JSON carries it."""
        return [json.loads(text) for text in self.contents(json.dumps(own).encode())]


ALONE = Workers()


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError(
            f"another worker is gone. The same command goes on from the last checkpoint ({first_line(error)[:120]})"
        ) from None


def rank_under_torchrun() -> int:
    return int(os.environ.get("RANK", 0)) if "TORCHELASTIC_RUN_ID" in os.environ else 0


def _fresh(store: dist.Store, workers: Workers) -> dist.Store:
    """After a restart torchrun's store still has the dead workers' addresses. So the living agree on an unused prefix.

    Its count of restarts would not do, as that differs between machines.
    """
    own = uuid4().hex
    if not workers.leads:
        store.set(f"caller/{workers.rank}", own)
        prefix = store.get(f"answer/{own}").decode()
        store.set(f"{prefix}/here/{workers.rank}", "")
        return dist.PrefixStore(prefix, store)
    deadline = time.monotonic() + PATIENCE.total_seconds()
    for rank in range(1, workers.size):
        while not store.check([f"{own}/here/{rank}"]):
            if time.monotonic() > deadline:
                raise RuntimeError(f"worker {rank} did not come")
            store.set(f"answer/{store.get(f'caller/{rank}').decode()}", own)
            time.sleep(0.02)
    return dist.PrefixStore(own, store)


@contextmanager
def joined(wanted: bool) -> Iterator[Workers]:
    """The workers that `torchrun` started with this one. Tensors on GPUs go by NCCL, and all others by gloo."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if wanted and "TORCHELASTIC_RUN_ID" in os.environ else 1
    if size == 1:
        yield ALONE
        return
    workers = Workers(rank_under_torchrun(), size)
    with _noticing_loss():
        store = _fresh(next(dist.rendezvous("env://", timeout=PATIENCE))[0], workers)
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=workers.rank, world_size=size, timeout=PATIENCE)
    try:
        yield workers
    finally:
        dist.destroy_process_group()
