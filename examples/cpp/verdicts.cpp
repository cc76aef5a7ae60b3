// Runs an exported detector on raw RGB frames from stdin, and prints a line of JSON for each.
//
//   hod-edge export detector.hod --output detector.onnx --frame 1280 720
//   ffmpeg -i clip.mp4 -f rawvideo -pix_fmt rgb24 - | verdicts detector.onnx
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("Usage: verdicts DETECTOR.onnx < FRAMES.rgb");
  Ort::Env env;
  env.DisableTelemetryEvents();
  Ort::Session session(env, argv[1], Ort::SessionOptions());

  Ort::AllocatorWithDefaultOptions allocator;
  const auto names =
      session.GetModelMetadata().LookupCustomMetadataMapAllocated("classes", allocator);
  if (!names) throw std::runtime_error("This graph was not written by `hod-edge export`.");
  const auto classes = nlohmann::json::parse(names.get());

  // (n, height, width, 3). The tensor is a view of `frame`, which each read refills.
  auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  shape[0] = 1;
  std::vector<uint8_t> frame(shape[1] * shape[2] * shape[3]);
  const auto images = Ort::Value::CreateTensor<uint8_t>(allocator.GetInfo(), frame.data(),
                                                        frame.size(), shape.data(), shape.size());

  const char* inputs[] = {"images"};
  const char* outputs[] = {"score", "is_ood", "label"};
  while (const size_t bytes = std::fread(frame.data(), 1, frame.size(), stdin)) {
    if (bytes < frame.size()) throw std::runtime_error("The last frame is short. Check the size.");
    const auto results = session.Run(Ort::RunOptions(), inputs, &images, 1, outputs, 3);
    const float score = *results[0].GetTensorData<float>();
    const bool is_ood = *results[1].GetTensorData<bool>();
    const int32_t label = *results[2].GetTensorData<int32_t>();
    const nlohmann::json verdict = {
        {"score", score}, {"is_ood", is_ood}, {"label", is_ood ? "unknown" : classes.at(label)}};
    std::cout << verdict << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
