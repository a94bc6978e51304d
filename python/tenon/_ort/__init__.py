"""The folder that stands for ONNX Runtime's package.

Native clients look for capi/libonnxruntime.so.1 in it, and the build puts Tenon's library there.
"""
