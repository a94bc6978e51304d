"""Phonemes for the models that speak, and Piper's speech for the models that listen."""

import json
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from zoo.model_cache import download

PIPER = "rhasspy/piper-voices"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# ruff: noqa: RUF001
PHONEMES = {
    "rain is expected": "ɹˈeɪn ɪz ɛkspˈɛktᵻd.",
    "she sold the bicycle": "ʃiː sˈoʊld ðə bˈaɪsɪkəl.",
    "water boils at a lower temperature": "wˈɔːɾɚ bˈɔɪlz æɾə lˈoʊɚ tˈɛmpɹɪtʃɚ.",
}


def piper_settings() -> Any:
    return json.loads(download(PIPER, PIPER_VOICE + ".json").read_text(encoding="utf-8"))


def piper_feed(
    phonemes: str, noise: float = 0.0, duration_noise: float = 0.0
) -> dict[str, NDArray[Any]]:
    """With no noise, Piper multiplies its random draws by zero."""
    numbers = piper_settings()["phoneme_id_map"]
    symbols = "_".join(f"^{phonemes}$")
    return {
        "input": np.array([[numbers[symbol][0] for symbol in symbols]], np.int64),
        "input_lengths": np.array([len(symbols)], np.int64),
        "scales": np.array([noise, 1, duration_noise], np.float32),
    }


def spoken_sentences(rate: int) -> list[NDArray[Any]]:
    """The sound of each entry of PHONEMES, made by ONNX Runtime."""
    from scipy.signal import resample_poly

    session = onnxruntime.InferenceSession(download(PIPER, PIPER_VOICE))
    piper_rate = piper_settings()["audio"]["sample_rate"]
    sounds = [session.run(None, piper_feed(phonemes))[0] for phonemes in PHONEMES.values()]
    return [resample_poly(sound.ravel(), rate, piper_rate) for sound in sounds]
