"""Writes docs/operators.md from the registry of the installed package. --check only compares."""

import sys
from pathlib import Path

from tenon._core import Form, OperatorInfo, supported_operators

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

FORMS = {
    Form.elementwise: ("Element-wise", "in one program with its neighbours, on the CPU or the GPU"),
    Form.primitives: ("Primitives", "as views and kernels, on the CPU or the GPU"),
    Form.expanded: ("Expanded", "as other operators, into which it is turned at load"),
    Form.planned: ("Planned", "never; its result follows from the shapes"),
    Form.host: (
        "Host",
        "on the CPU, but [some have GPU kernels too](devices.md#what-runs-where); "
        "its subgraphs run on the device",
    ),
}

INTRODUCTION = """\
<!-- Written by scripts/write_operator_page.py. Do not edit. -->
# Operators

Each operator runs at every opset that has it. A model that uses any other is refused at load, with
all such operators listed; [register your own](custom-operators.md) to run it. [Limits](limits.md)
has the element types, the limits, and what Tenon does where the standard is silent.
"""

#: Of ONNX Runtime's own. A test holds this to its lists.
LEFT = {
    "They hold what another provider has compiled": "EPContext Snpe",
    "Only TensorRT's plug-ins run them": """
        DisentangledAttention_TRT EfficientNMS_TRT MultilevelCropAndResize_TRT
        PyramidROIAlign_TRT""",
    "ONNX Runtime has no kernel for them": """
        DequantizeBFP GRUUnit GivenTensorFill IsAllFinite MulInteger QuantizeBFP
        ReduceSumInteger TorchEmbedding""",
    "Their tensors lie in cuBLASLt's private orders": """
        DequantizeWithOrder QOrderedAttention QOrderedGelu QOrderedLayerNormalization
        QOrderedLongformerAttention QOrderedMatMul QuantizeWithOrder""",
    "Only a GPU provider's own rewrites make them, as it loads or trains a model": """
        BiasDropout BiasSoftmax BitmaskBiasDropout BitmaskDropout FusedMatMulActivation
        MatMulNBitsMlp MatMulNBitsQkv NhwcFusedConv""",
    "They have only GPU kernels, and are not written yet": """
        ComplexMul ComplexMulConj ConvStateReplay DecoderAttention DynamicSparseAttention
        GatedDeltaNetStateReplay GatedRelativePositionBias GemmFloat8 HyperConnectionLowRankMix
        Irfft LongformerAttention Mamba2Verify MatMulNBitsQLoRA MatMulPacked MoEPacked
        PackedSparseAttentionIndexer PackedSparseAttentionIndexerMerge RMSNormRotary Rfft
        RouterGateUpProj SparseAttentionIndexer SparsePagedAttention SpeculativePrefixCommit
        SwiGLU""",
}
PARTS_LEFT = """\
The domain `com.ms.internal.nhwc` is private to its providers. These parts of other operators are
refused at load:

| Operator | Part |
|---|---|
| `WhisperBeamSearch` | `cross_qk`, `non_speech_probs` and `extra_decoding_ids` |
| `VarlenCausalConvWithState` | `kernel_delta` |
| `PagedAttention` | a cache of float4e2m1 |
| `DecoderMaskedSelfAttention` | `do_rotary` |
| `AttnLSTM` | other activations than the default |"""


def left_section() -> list[str]:
    lines = ["", "## What is left", "", "| Operators of ONNX Runtime 1.32 | Why |", "|---|---|"]
    for reason, names in LEFT.items():
        lines.append(f"| {', '.join(f'`{name}`' for name in names.split())} | {reason}. |")
    return [*lines, "", PARTS_LEFT]


def domain_section(domain: str, operators: list[OperatorInfo]) -> list[str]:
    lines = ["", f"## {domain} ({len(operators)})", "", "| Form | Operators |", "|---|---|"]
    for form, (title, _) in FORMS.items():
        names = sorted(operator.name for operator in operators if operator.form is form)
        if names:
            lines.append(f"| {title} | {', '.join(f'`{name}`' for name in names)} |")
    return lines


def gradient_section(operators: list[OperatorInfo]) -> list[str]:
    names = sorted(
        each.name for each in operators if each.has_gradient and each.form is not Form.elementwise
    )
    return [
        "",
        "## Gradients",
        "",
        "Every element-wise operator can be [trained](training.md) through, and so can these.",
        "An expanded operator has a gradient if its parts do.",
        "",
        ", ".join(f"`{name}`" for name in names),
    ]


def page_text() -> str:
    operators = supported_operators()
    lines = [INTRODUCTION, "| Form | How a node runs |", "|---|---|"]
    lines += [f"| {title} | {meaning} |" for title, meaning in FORMS.values()]
    for domain in sorted({operator.domain for operator in operators}):
        lines += domain_section(domain, [each for each in operators if each.domain == domain])
    lines += left_section()
    lines += gradient_section(operators)
    return "\n".join(lines) + "\n"


def main() -> None:
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(page_text())
    elif PAGE.read_text() != page_text():
        sys.exit("docs/operators.md is out of date; run scripts/write_operator_page.py")


if __name__ == "__main__":
    main()
