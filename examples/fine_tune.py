"""Fine-tunes a pretrained DistilBERT to tell praise from complaints. One line is Tenon's.

It needs `pip install torch transformers onnx`, and downloads the model (270 MB).
"""

import itertools
import random

import torch
import transformers

import tenon.torch

MODEL = "distilbert/distilbert-base-uncased"
BATCH = 16

# Made-up reviews keep the example small. Those for the test share no opinion with the others.
THINGS = ["The film", "This phone", "Our hotel room", "The food at that place", "Her new book"]
TRAINING = {
    0: [
        "was awful",
        "is a waste of money",
        "disappointed me",
        "was dull",
        "is badly made",
        "annoyed us all",
    ],
    1: [
        "was wonderful",
        "is worth every penny",
        "delighted me",
        "was lovely",
        "is well made",
        "pleased us all",
    ],
}
TEST = {0: ["was terrible", "is really poor"], 1: ["was excellent", "is really great"]}


def reviews(opinions: dict[int, list[str]]) -> list[tuple[str, int]]:
    return [
        (f"{thing} {opinion}.", label)
        for label, listed in opinions.items()
        for thing, opinion in itertools.product(THINGS, listed)
    ]


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL).to(device)

    model = tenon.torch.accelerate(model)

    def encode(rows: list[tuple[str, int]]) -> dict[str, torch.Tensor]:
        texts, labels = zip(*rows, strict=True)
        tokens = tokenizer(list(texts), padding=True, return_tensors="pt").to(device)
        return {**tokens, "labels": torch.tensor(labels, device=device)}

    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    model.train()
    for step in range(1, 21):
        loss = model(**encode(random.sample(reviews(TRAINING), BATCH))).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")

    model.eval()
    test = encode(reviews(TEST))
    with torch.no_grad():
        is_right = model(**test).logits.argmax(-1) == test["labels"]
    print(f"{is_right.sum().item()} of {len(is_right)} new reviews are judged right")


if __name__ == "__main__":
    main()
