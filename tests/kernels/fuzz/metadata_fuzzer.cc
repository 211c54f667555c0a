// Parses snapshot.metadata. The input lacks the first line, which is put back with the right
// checksum so that the fuzzer gets past it.

#include "kernels/core/crc32c.h"
#include "kernels/core/plans/row_order.h"
#include "kernels/core/status.h"
#include "tests/kernels/fuzz/samples.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tf_databuf;
  const absl::string_view input(reinterpret_cast<const char*>(data), size);
  const absl::StatusOr<Metadata> metadata = ParseMetadata(
      absl::StrCat("{\"crc32c\": \"", absl::Hex(Crc32c(input), absl::kZeroPad8), "\",\n", input));
  if (!metadata.ok()) return 0;

  for (const Segment& segment : metadata->contents.segments) {
    if (("/" + segment.path(0)).find("/..") != std::string::npos) std::abort();
  }
  const Contents& contents = metadata->contents;
  const auto plan =
      InBatches(RowOrder({"", contents.rows, contents.bytes, true, 0, 100}), {4}, true);
  BatchRows step;
  int64_t position = contents.rows / 2;
  if (plan->StepsFrom(position) > 0) plan->Open(0, nullptr)->Next(&position, &step).IgnoreError();
  for (const int64_t row : step.rows) {
    if (row < 0 || row >= contents.rows) std::abort();
  }
  return 0;
}

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace tf_databuf;
  Metadata metadata{true, 1, {"run"}, "staged", SampleSchema()};
  metadata.contents = {70,
                       900,
                       5,
                       {4, -2},
                       {{"run", 70, {{"a/b", 99, 0}, {"c", 5, 1}}, 40, 7, kPageBytes}},
                       {kPagesFeature, kDictionaryFeature},
                       6};
  metadata.labels["name"] = "digits";
  const std::string text = FormatMetadata(metadata);
  if (!ParseMetadata(text).ok()) std::abort();
  WriteSeed(0, text.substr(text.find('\n') + 1));
  return 0;
}
