"""Models of one node whose attributes are too large for the text syntax, and a second opinion."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from graphs import load

ML = "ai.onnx.ml"
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def strings(value):
    return np.array(value, object)


def tensor(value, dtype):
    return numpy_helper.from_array(np.array(value, dtype))


def _declare(name, value):
    """An array's shape is left open, and a dict is a map."""
    if isinstance(value, np.ndarray):
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element_type, None)
    key, item = next(iter(value.items()))
    key_type, item_type = (helper.np_dtype_to_tensor_dtype(np.array(x).dtype) for x in (key, item))
    map_type = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(item_type, []))
    return helper.make_value_info(name, map_type)


class LoneNode:
    """Calling it runs the node in Tenon, and gives its output or a list of them."""

    def __init__(self, operator, outputs=1, domain=ML, opset=3, **attributes):
        self.operator = operator
        self.outputs = [f"y{index}" for index in range(outputs)]
        self.domain = domain
        self.opset = opset
        self.attributes = {
            name: value.ravel().tolist() if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
            if value is not None
        }

    def but(self, **changes):
        """The same node with other attributes. None removes one."""
        attributes = self.attributes | changes
        return LoneNode(self.operator, len(self.outputs), self.domain, self.opset, **attributes)

    def model(self, *inputs):
        feed = self.feed(inputs)
        node = helper.make_node(
            self.operator, list(feed), self.outputs, domain=self.domain, **self.attributes
        )
        declared = [_declare(name, value) for name, value in feed.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        opsets = {"": 20, self.domain: self.opset}
        return helper.make_model(
            helper.make_graph([node], "test", declared, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            ir_version=10,
        )

    def __call__(self, *inputs, **options):
        return self._run(load(self.model(*inputs), **options), inputs)

    def in_ort(self, *inputs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        model = self.model(*inputs).SerializeToString()
        return self._run(onnxruntime.InferenceSession(model, options), inputs)

    def check_against_ort(self, *inputs, tolerance=1e-5, **options):
        found, expected = self(*inputs, **options), self.in_ort(*inputs)
        if len(self.outputs) == 1:
            found, expected = [found], [expected]
        for ours, theirs in zip(found, expected, strict=True):
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)

    @staticmethod
    def feed(inputs):
        return {f"x{index}": value for index, value in enumerate(inputs)}

    def _run(self, session, inputs):
        results = session.run(None, self.feed(inputs))
        return results[0] if len(results) == 1 else results
