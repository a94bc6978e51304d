// Classifies the picture that the user chooses. docs/web.md says how to serve this folder.

import { InferenceSession, Tensor } from "tenon-web";

const SIDE = 224;
// Of red, green and blue in the pictures that the model was trained on.
const MEANS = [0.485, 0.456, 0.406];
const DEVIATIONS = [0.229, 0.224, 0.225];

const chooser = document.querySelector("input");
const status = document.querySelector("[role=status]");
const list = document.querySelector("ol");
const context = document.querySelector("canvas").getContext("2d", { willReadFrequently: true });

/** Draws the picture's middle square, and returns it as float32[1,3,224,224]. */
function tensorOf(picture) {
  const side = Math.min(picture.width, picture.height);
  const [left, top] = [(picture.width - side) / 2, (picture.height - side) / 2];
  context.imageSmoothingQuality = "high";
  context.clearRect(0, 0, SIDE, SIDE);
  context.drawImage(picture, left, top, side, side, 0, 0, SIDE, SIDE);
  const { data } = context.getImageData(0, 0, SIDE, SIDE);
  const planes = new Float32Array(3 * SIDE * SIDE);
  for (let color = 0; color < 3; ++color) {
    for (let pixel = 0; pixel < SIDE * SIDE; ++pixel) {
      const value = data[4 * pixel + color] / 255;
      planes[color * SIDE * SIDE + pixel] = (value - MEANS[color]) / DEVIATIONS[color];
    }
  }
  return new Tensor("float32", planes, [1, 3, SIDE, SIDE]);
}

function itemFor(label, probability) {
  const item = document.createElement("li");
  const meter = document.createElement("meter");
  meter.value = probability;
  item.append(meter, `${label}: ${(100 * probability).toFixed(1)}%`);
  return item;
}

async function classify(session, labels, file) {
  list.replaceChildren();
  const image = tensorOf(await createImageBitmap(file));
  const start = performance.now();
  const { probabilities } = await session.run({ image });
  const milliseconds = Math.round(performance.now() - start);
  const ranked = labels.map((label, index) => [label, probabilities.data[index]]);
  ranked.sort((first, second) => second[1] - first[1]);
  list.replaceChildren(...ranked.slice(0, 5).map((entry) => itemFor(...entry)));
  status.textContent = `Done in ${milliseconds} ms.`;
}

function showError(error) {
  status.textContent = `Error: ${error.message}`;
}

try {
  const session = await InferenceSession.create("model.onnx");
  const labels = await (await fetch("labels.json")).json();
  chooser.onchange = () => {
    if (chooser.files.length > 0) {
      classify(session, labels, chooser.files[0]).catch(showError);
    }
  };
  chooser.disabled = false;
  status.textContent = "Choose a picture.";
} catch (error) {
  showError(error);
}
