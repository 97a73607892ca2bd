"""Checkpoints, from which a training run that was killed resumes when it is started again."""

import hashlib
import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conceptlever.core.errors import LeverError
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.runtime import processes
from conceptlever.runtime.cache import cache_folder
from conceptlever.runtime.files import staged

SECONDS_BETWEEN = 60.0
SAMPLE_FLOATS = 2**24

_finished: ContextVar[list[Path] | None] = ContextVar("finished", default=None)


@contextmanager
def defer_checkpoint_deletion() -> Iterator[None]:
    """Delete the checkpoints of finished stages only when the whole call has succeeded.

    So a crash in a later stage does not repeat the earlier ones.
    """
    paths: list[Path] = []
    token = _finished.set(paths)
    try:
        yield
    finally:
        _finished.reset(token)
    for path in paths:
        path.unlink(missing_ok=True)


class Checkpoint:
    """One fit's file in the cache. Its name is a hash of all that the fit's result depends on.

    Args:
        checkpoint_key: Anything whose `repr` identifies this loss and schedule.
        resume_state: What a resumed run needs besides the model and the optimiser, such as the
            history and the best weights so far. It holds plain values and tensors.
    """

    def __init__(
        self,
        model: nn.Module,
        training: TrainingSet,
        checkpoint_key: object,
        resume_state: dict[str, Any],
    ) -> None:
        self.model, self.resume_state = model, resume_state
        self.saved_at, self.exists = time.monotonic(), False
        inputs = training.data.inputs
        fingerprint = inputs.fingerprint()
        digest = hashlib.sha256(
            repr((checkpoint_key, training.frozen, training.augment, fingerprint)).encode()
        )
        tensors = [
            training.rows,
            training.val,
            training.labels,
            training.data.concepts,
            torch.get_rng_state(),
        ]
        if fingerprint is None:
            stride = 1 + len(training.rows) * torch.Size(inputs.shape).numel() // SAMPLE_FLOATS
            tensors.append(inputs.take(training.rows[::stride]))
        for tensor in (*tensors, *model.state_dict().values()):
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        self.path = cache_folder() / "checkpoints" / f"{digest.hexdigest()[:32]}.pt"

    def restore(self, optimiser: torch.optim.Optimizer) -> int:
        """Go back to what was saved, if anything was. Returns the number of epochs done."""
        (saved,) = processes.map_across_ranks(self._read, [self.path])
        if saved is None:
            return 0
        self.model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        self.resume_state.update(saved["memory"])
        torch.set_rng_state(saved["random"])
        self.exists = True
        logging.getLogger(__name__).warning("Going on after epoch %d.", saved["epochs"])
        return saved["epochs"]

    @staticmethod
    def _read(path: Path) -> dict[str, Any] | None:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, optimiser: torch.optim.Optimizer, epochs: int, last: bool) -> None:
        """At most once a minute, so that a short fit never touches the disk."""
        due = time.monotonic() - self.saved_at >= SECONDS_BETWEEN or (last and self.exists)
        if not due or processes.rank_and_world_size()[0]:
            return
        state = {"model": self.model.state_dict(), "optimiser": optimiser.state_dict()}
        rest = {"memory": self.resume_state, "random": torch.get_rng_state(), "epochs": epochs}
        try:
            with staged(self.path) as new, new.open("wb") as file:
                torch.save(state | rest, file)
        except (LeverError, RuntimeError) as error:
            logging.getLogger(__name__).warning("%s Going on without a checkpoint.", error)
        self.saved_at, self.exists = time.monotonic(), True

    def finish(self) -> None:
        if not self.exists:
            return
        if (paths := _finished.get()) is None:
            self.path.unlink(missing_ok=True)
        else:
            paths.append(self.path)
