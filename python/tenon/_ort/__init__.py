"""The folder that stands for ONNX Runtime's package.

Native clients look for capi/libonnxruntime.so.1 in it. The build puts Tenon's library there,
and under that name a small one that leads to it.
"""
