"""Writes the page's model.onnx and labels.json beside this file. It needs PyTorch and timm."""

import json
import warnings
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo

FOLDER = Path(__file__).parent


def main() -> None:
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model = torch.nn.Sequential(resnet, torch.nn.Softmax(dim=1)).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (torch.zeros(1, 3, 224, 224),),
            FOLDER / "model.onnx",
            input_names=["image"],
            output_names=["probabilities"],
            dynamo=False,
        )
    labels = [text.split(",")[0] for text in ImageNetInfo().label_descriptions()]
    (FOLDER / "labels.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    main()
