"""Tiny Hugging Face models with random weights, and reviews for them to read."""

import random

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import conceptlever as cl

WORDS = ["[PAD]", "[UNK]", "[CLS]", "good", "bad", "food", "staff", "and", "well", "so"]
SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
DENSE = {"hidden_size": 16, "intermediate_size": 16, **SIZES}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 40, "pad_token_id": 0}
CONFIGS = {
    "bert": DENSE | TEXT,
    "roberta": DENSE | TEXT,
    "distilbert": {"dim": 16, "hidden_dim": 16, **SIZES, **TEXT},
    "gpt2": {"hidden_size": 16, "bos_token_id": 2, "eos_token_id": 2, **SIZES, **TEXT}
    | {"pad_token_id": None},
    "vit": {"image_size": 16, "patch_size": 4, **DENSE},
    "dinov2": {"image_size": 16, "patch_size": 4, "hidden_size": 16, **SIZES},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def tiny(kind, classes=("LABEL_0", "LABEL_1")):
    config = hf.AutoConfig.for_model(kind, **CONFIGS[kind], id2label=dict(enumerate(classes)))
    text = "vocab_size" in CONFIGS[kind]
    auto = hf.AutoModelForSequenceClassification if text else hf.AutoModelForImageClassification
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto.from_config(config).eval()


def tokenizer():
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", model_max_length=32
    )


def saved(network, folder):
    network.save_pretrained(folder)
    if hasattr(network.config, "vocab_size"):
        tokenizer().save_pretrained(folder)
    else:
        size = {"height": 16, "width": 16}
        hf.ViTImageProcessor(size=size, image_mean=MEAN, image_std=STD).save_pretrained(folder)
    return folder


def reviews(rows=60):
    """Of many lengths. The class is "happy" where the food is good."""
    dice, texts = random.Random(0), []
    concepts = torch.tensor([[row % 2, row // 2 % 2] for row in range(rows)])
    for food, staff in concepts.tolist():
        filler = " ".join(dice.choices(["and", "well", "so"], k=dice.randrange(6)))
        texts.append(f"{filler} {'good' if food else 'bad'} food {'staff' * staff}")
    names = {"concept_names": ["tasty", "served"], "class_names": ["cross", "happy"]}
    return cl.ConceptData.from_tensors(texts, concepts[:, 0], concepts, **names)


def one_by_one(network, texts):
    """The logits as transformers gives them with no padding at all."""
    words = tokenizer()
    ids = (words(text, truncation=True, return_tensors="pt")["input_ids"] for text in texts)
    return torch.cat([network(row).logits for row in ids])
