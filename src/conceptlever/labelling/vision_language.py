"""A CLIP or SigLIP model, which embeds images and phrases in one space."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.images import Images
from conceptlever.data.inputs.transforms import measure
from conceptlever.models.backbones.architectures.huggingface import bars_on_terminals_only
from conceptlever.models.backbones.text import EXTRA
from conceptlever.models.layers import Standardise
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.cache import cache_folder
from conceptlever.runtime.devices import work_device
from conceptlever.runtime.files import staged
from conceptlever.runtime.processes import map_across_ranks
from conceptlever.runtime.progress import track

DEFAULT_MODEL = "google/siglip-base-patch16-224"
KINDS = ("clip", "siglip")


class VisionLanguageModel:
    """Gives embeddings of length 1, on the CPU.

    Args:
        name: A Hugging Face model's name, or its folder. No code that it holds is run.
    """

    def __init__(self, name: str) -> None:
        try:
            from transformers import AutoConfig, AutoModel, AutoProcessor
        except ImportError as error:
            raise LeverError(EXTRA) from error
        try:
            kind = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
            if kind not in KINDS:
                raise ValueError(f"it is a {kind} model, not CLIP or SigLIP.")
            processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            with bars_on_terminals_only():
                model = AutoModel.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # transformers and the hub have many kinds of error
            raise LeverError(f"Cannot load the model {name!r}: {error}") from error
        self._device = work_device()
        self._model = model.to(self._device, torch.float32).eval()
        self._tokenizer = processor.tokenizer
        self._transform = measure(processor.image_processor, name=f"The image processor of {name}")
        self._most_tokens = model.config.text_config.max_position_embeddings
        self._caching = True

    def check_lengths(self, phrases: Sequence[str]) -> None:
        for phrase in phrases:
            if len(self._tokenizer(phrase.lower(), verbose=False)["input_ids"]) > self._most_tokens:
                raise LeverError(f"{phrase!r} is beyond the model's {self._most_tokens} tokens.")

    @torch.no_grad()
    def embed_phrases(self, phrases: Sequence[str]) -> Tensor:
        # SigLIP reads the last token, and was trained with every text padded to full length.
        padding = "max_length" if self._model.config.model_type == "siglip" else "longest"
        parts, size = [], rows_per_pass((), self._device)
        for start in track(range(0, len(phrases), size), "Reading phrases"):
            tokens = self._tokenizer(
                # SigLIP 2 was trained on lower case, and alone has a tokenizer that keeps capitals.
                [phrase.lower() for phrase in phrases[start : start + size]],
                padding=padding,
                max_length=self._most_tokens if padding == "max_length" else None,
                return_tensors="pt",
            )
            parts.append(_unit(self._model.get_text_features(**tokens.to(self._device))))
        return torch.cat(parts)

    def embed_images(self, images: Images) -> Tensor:
        """Each batch's embeddings are cached on disk, so a stopped run resumes from there."""
        steps, colours = self._transform.preprocessing, self._transform.colours
        images = images.preprocessed_by(replace(steps, upright=True, on_white=True))
        normalise = Standardise(steps.channels, colours.bgr)
        normalise.set(torch.tensor(colours.means), torch.tensor(colours.deviations))

        def embed(rows: Tensor) -> Tensor:
            return self._batch(normalise(images.take(rows)))

        batches = torch.arange(len(images)).split(rows_per_pass(images.shape, self._device))
        return torch.cat(map_across_ranks(embed, batches, "Reading images"))

    @torch.no_grad()
    def _batch(self, pixels: Tensor) -> Tensor:
        key = hashlib.sha256(self._digest + pixels.numpy().tobytes()).hexdigest()[:32]
        path = cache_folder() / "embeddings" / f"{key}.npy"
        try:
            return torch.from_numpy(np.load(path))
        except (OSError, ValueError, EOFError):
            embedded = _unit(self._model.get_image_features(pixel_values=pixels.to(self._device)))
        if self._caching:
            try:
                with staged(path) as new:
                    np.save(new, embedded.numpy())
            except LeverError as error:
                logging.getLogger(__name__).warning("%s Going on without the cache.", error)
                self._caching = False
        return embedded

    @cached_property
    def _digest(self) -> bytes:
        config = self._model.config.vision_config
        digest = hashlib.sha256(f"{config.hidden_act} {config.num_attention_heads}".encode())
        for weight in self._model.parameters():
            digest.update(weight.detach().cpu().contiguous().numpy().data)
        return digest.digest()


def _unit(output: Any) -> Tensor:
    # From version 5, transformers wraps the embeddings in an object.
    return F.normalize(getattr(output, "pooler_output", output), dim=1).cpu()
