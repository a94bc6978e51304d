"""Where NVIDIA's wheels keep NVRTC and cuBLASLt."""

import os
import sys

# The wheels for CUDA 13 share a folder; those for CUDA 12 have one each.
_FOLDERS = ("cu13", "cuda_nvrtc", "cublas")


def library_folders() -> list[str]:
    """The folders of such wheels that this interpreter can see."""
    candidates = (
        os.path.join(root, "nvidia", folder, "lib")
        for root in sys.path
        # An empty entry is the current folder, which is no place to load libraries from.
        if os.path.isabs(root)
        for folder in _FOLDERS
    )
    return [path for path in candidates if os.path.isdir(path)]
