"""Hugging Face models and their preprocessing, opened without running code that they name."""

import copy
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.models.backbones.text import EXTRA, Tokeniser
from conceptlever.runtime.isolation import without_hub_kernels

HF = "hf:"
# Settings that name code to fetch, or that would change what a plain forward pass gives.
DROPPED = ("auto_map", "dtype", "torch_dtype", "output_attentions", "output_hidden_states")
# Settings with which transformers builds a further network, from a name that it may look up.
REFUSED = ("backbone", "use_timm_backbone", "use_pretrained_backbone", "quantization_config")
MOST_TOKENS = 8192


@contextmanager
def bars_on_terminals_only() -> Iterator[None]:
    """Keep transformers from drawing its progress bars into a pipe or a log file."""
    from transformers import logging

    if hidden := logging.is_progress_bar_enabled() and not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            logging.enable_progress_bar()


@contextmanager
def _library(task: str) -> Iterator[Any]:
    try:
        import transformers
    except ImportError as error:
        raise LeverError(EXTRA) from error
    # Its report of unused weights would bury our own messages; missing ones are checked here.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with bars_on_terminals_only():
            yield transformers
    except LeverError:
        raise
    except Exception as error:  # transformers and the hub have many kinds of error
        raise LeverError(f"Cannot {task}: {str(error).strip()[:400]}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def read_config(name: str) -> dict[str, Any]:
    """The configuration of a model on the hub or in a folder."""
    with _library(f"open the Hugging Face model {name!r}") as transformers:
        config = transformers.PretrainedConfig.get_config_dict(name)[0]
    if "model_type" not in config:
        raise LeverError(f"{name} has no config.json of a Hugging Face model.")
    return config


def config_of(network: Any) -> dict[str, Any]:
    config = {**network.config.to_dict(), "_name_or_path": ""}
    return json.loads(json.dumps(config, default=str))


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    refused = [key for key in REFUSED if config.get(key)]
    if refused or "timm" in str(config.get("model_type")):
        raise LeverError(
            f"A Hugging Face model with {listed(refused or [config['model_type']])} in its "
            "configuration is not opened. For a timm model, use timm:NAME."
        )
    return {
        key: _plain(value) if isinstance(value, dict) and "label" not in key else value
        for key, value in config.items()
        if key not in DROPPED and "implementation" not in str(key)
    }


def build(config: dict[str, Any], text: bool, classifier: bool, source: str | None = None) -> Any:
    """A network of one of transformers' own classes. Without `source` it needs no other file.

    Args:
        classifier: If not, a text model ends at its tokens, and an image model's `logits` are
            its features.
        source: A name on the hub or a folder, whose weights it gets.
    """
    settings = _plain(copy.deepcopy(config))
    kind = settings.pop("model_type")
    with _library(f"build the Hugging Face model {source or kind!r}") as transformers:
        names = transformers.models.auto.modeling_auto
        task = "SEQUENCE" if text else "IMAGE"
        if kind not in getattr(names, f"MODEL_FOR_{task}_CLASSIFICATION_MAPPING_NAMES"):
            raise LeverError(
                f"transformers has no classifier of {'text' if text else 'images'} of the type "
                f"{kind!r}, and code that comes with a model is never run."
            )
        auto = getattr(transformers, f"AutoModelFor{task.title()}Classification")
        parsed = transformers.AutoConfig.for_model(kind, **settings)
        if text and not classifier:
            auto = transformers.AutoModel
        elif not classifier:
            parsed.num_labels = 0
        if source is None:
            return auto.from_config(parsed, trust_remote_code=False)
        network, report = auto.from_pretrained(
            source,
            config=parsed,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=not classifier,
        )
        without_hub_kernels(network)
    missing = sorted(report["missing_keys"])
    if untrained := [key for key in missing if classifier or not key.startswith("pooler.")]:
        raise LeverError(
            f"{source} has no trained weights for {listed(untrained, 4)}. A model without a "
            f"classifier can serve as the {argument('backbone')} of `train`."
        )
    # An unused pooler starts at random, which would give each seed a feature cache of its own.
    for key in missing:
        nn.init.zeros_(network.get_parameter(key))
    return network.float()


class ImageEncoder(nn.Module):
    """An image classifier with its head taken off, so that it gives pooled features."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, x: Tensor) -> Tensor:
        return self.transformer(x)[0].flatten(1)


def read_tokenizer(name: str) -> Any:
    with _library(f"open the tokenizer of {name!r}") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # For a folder without a vocabulary, transformers makes one that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise LeverError(
            f"{name} has no tokenizer. Save it there, or name one with {argument('tokenizer')}."
        )
    return tokenizer


def tokeniser_of(tokenizer: Any, config: dict[str, Any]) -> Tokeniser:
    """What is saved of a Hugging Face tokenizer, for a network with this configuration."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise LeverError(
            f"A {type(tokenizer).__name__} cannot be saved without code. Use a fast Hugging Face "
            "tokenizer, which has a tokenizer.json."
        )
    positions = config.get("max_position_embeddings") or config.get("n_positions") or -1
    most = min(tokenizer.model_max_length, positions if positions > 0 else MOST_TOKENS, MOST_TOKENS)
    pads = (config.get("pad_token_id"), tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_padding()
    backend.enable_truncation(most, direction=tokenizer.truncation_side)
    return Tokeniser(backend.to_str(), most, next(pad for pad in pads if pad is not None))


def read_image_processor(name: str) -> Any:
    with _library(f"open the image processor of {name!r}") as transformers:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
