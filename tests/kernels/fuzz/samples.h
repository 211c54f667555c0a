// Valid inputs for the fuzzers to start from. A fuzzer writes its own into $SEED_FOLDER, if set.

#ifndef TESTS_KERNELS_FUZZ_SAMPLES_H_
#define TESTS_KERNELS_FUZZ_SAMPLES_H_

#include <cstdlib>
#include <fstream>
#include <string>

#include "kernels/core/snapshot/index.h"
#include "tests/kernels/core/snapshot/sample_rows.h"

namespace tf_databuf {

inline EncodedBlock SampleBlock(int rows, int variety) {
  BlockBuilder builder(SampleSchema(), static_cast<Compression>(variety % 4));
  for (int row = 0; row < rows; ++row) {
    WithBatch({SampleRow(row, variety, variety % 8 < 4 ? 1 : 400)}, [&](const Batch& batch) {
      builder.Add(batch, 0, 1);
      return absl::OkStatus();
    }).IgnoreError();
  }
  return std::move(builder).Encode();
}

inline void WriteSeed(int number, const std::string& bytes) {
  if (const char* folder = std::getenv("SEED_FOLDER")) {
    std::ofstream(std::string(folder) + "/seed-" + std::to_string(number)) << bytes;
  }
}

}  // namespace tf_databuf

#endif  // TESTS_KERNELS_FUZZ_SAMPLES_H_
