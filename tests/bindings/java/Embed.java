// Prints BERT's hidden states through ONNX Runtime's Java binding: Embed MODEL TOKEN...

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.util.Arrays;
import java.util.Map;

public class Embed {
  public static void main(String[] arguments) throws OrtException {
    long[] tokens = Arrays.stream(arguments).skip(1).mapToLong(Long::parseLong).toArray();
    long[] mask = new long[tokens.length];
    Arrays.fill(mask, 1);
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    Map<String, OnnxTensor> inputs =
        Map.of(
            "input_ids", OnnxTensor.createTensor(environment, new long[][] {tokens}),
            "attention_mask", OnnxTensor.createTensor(environment, new long[][] {mask}),
            "token_type_ids", OnnxTensor.createTensor(environment, new long[1][tokens.length]));
    try (OrtSession session = environment.createSession(arguments[0]);
        OrtSession.Result result = session.run(inputs)) {
      for (float[] row : ((float[][][]) result.get(0).getValue())[0]) {
        for (float value : row) {
          System.out.println(value);
        }
      }
    }
  }
}
