"""Make the sort of network that a user brings: a Hugging Face image model with a head of their own.

    python examples/hf_classifier.py MODEL DATA OUT

It fits a new linear classifier on MODEL's frozen features of DATA's training rows, and saves a
Hugging Face folder. DATA's inputs are image files. No concept label is used.
"""

import sys

import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from transformers import AutoImageProcessor, AutoModelForImageClassification

import conceptlever as cl


@torch.no_grad()
def main(name: str, source: str, out: str) -> None:
    data = cl.load_data(source)
    processor = AutoImageProcessor.from_pretrained(name)
    network = AutoModelForImageClassification.from_pretrained(
        name, id2label=dict(enumerate(data.classes)), ignore_mismatched_sizes=True
    ).eval()
    head = [m for m in network.classifier.modules() if isinstance(m, torch.nn.Linear)][-1]
    seen = []
    head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    rows = data.rows("train")
    for batch in rows.split(8):
        images = [Image.open(data.inputs.paths[row]).convert("RGB") for row in batch]
        network(**processor(images, return_tensors="pt"))
    z = torch.cat(seen)
    centre, spread = z.mean(0), z.std(0).clamp(min=1e-3)
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit((z - centre) / spread, data.labels[rows])
    # With two classes, scikit-learn gives weights for the second alone.
    fitted_rows = len(fitted.coef_)
    head.weight.zero_()[-fitted_rows:] = torch.tensor(fitted.coef_) / spread
    head.bias.zero_()[-fitted_rows:] = torch.tensor(fitted.intercept_)
    head.bias -= head.weight @ centre
    network.save_pretrained(out)
    processor.save_pretrained(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
