from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

import conceptlever as cl


def test_the_vision_language_model_sees_images_at_the_stated_white_level(tmp_path, monkeypatch):
    seen = []

    def embed_images(images):
        seen.append(images.take(torch.arange(len(images))))
        return torch.ones(len(images), 1)

    encoder = SimpleNamespace(
        check_lengths=lambda phrases: None,
        embed_images=embed_images,
        embed_phrases=lambda phrases: torch.ones(len(phrases), 1),
    )
    monkeypatch.setattr("conceptlever.labelling.label.VisionLanguageModel", lambda name: encoder)
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(scan := tmp_path / "scan.png")
    cl.label(scan, ["bright"], tmp_path / "out.csv", rule="negation", white_level=4095)
    torch.testing.assert_close(seen[0], torch.ones(1, 3, 224, 224))
