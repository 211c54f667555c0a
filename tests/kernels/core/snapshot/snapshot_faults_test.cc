// Fails each file call in turn, cuts the power at each, and alters each byte.

#include "absl/strings/match.h"
#include "kernels/core/snapshot/legacy_policy.h"
#include "kernels/core/snapshot/runs.h"
#include "kernels/core/snapshot/standard_policy.h"
#include "tests/kernels/core/snapshot/memory_file_system.h"
#include "tests/kernels/core/snapshot/sample_rows.h"
#include "tests/kernels/testing.h"

namespace tf_databuf {
namespace {

using Names = MemoryFileSystem::Names;

constexpr char kFolder[] = "/path/key";
constexpr int64_t kRows = 8;

InlineExecutor executor;
const StandardPolicy kInTurn(2), kByRow(0);
const LegacyPolicy kLegacy(LegacyPolicy::Mode::kAuto, false, 3000, 0);
const LegacyPolicy kReplacing(LegacyPolicy::Mode::kWrite, true, 3000, 0);
const Policy* const kPolicies[] = {&kInTurn, &kByRow, &kLegacy, &kReplacing};

WritingOptions OptionsFor(FileSystem& files, const Policy& policy) {
  return {files, executor, policy, kFolder, {Compression::kNone}, kRows};
}

// Saves half way, leaving the state in `saved`.
absl::Status Write(FileSystem& files, const Policy& policy, std::string* saved,
                   int64_t rows = kRows) {
  TDB_ASSIGN_OR_RETURN(const std::unique_ptr<UnfinishedSnapshot> unfinished,
                       BeginSample(OptionsFor(files, policy)));
  TDB_RETURN_IF_ERROR(AppendSample(*unfinished, rows / 2));
  TDB_ASSIGN_OR_RETURN(*saved, unfinished->Save());
  TDB_RETURN_IF_ERROR(AppendSample(*unfinished, rows));
  return unfinished->Commit();
}

// Whatever happened, the snapshot is whole or absent, and what was promised has been kept.
void ExpectRecovery(MemoryFileSystem& files, const Policy& policy, bool committed,
                    std::string saved) {
  const absl::StatusOr<int64_t> rows = CheckSample(files, kFolder);
  if (committed || rows.ok()) return EXPECT_EQ(VALUE_OF(rows), kRows);
  EXPECT_CODE(rows, kNotFound);
  if (saved.empty()) {
    EXPECT_OK(Write(files, policy, &saved));
  } else {
    const std::unique_ptr<UnfinishedSnapshot> unfinished =
        VALUE_OF(UnfinishedSnapshot::Resume(OptionsFor(files, policy), saved));
    EXPECT_OK(AppendSample(*unfinished, kRows));
    EXPECT_OK(unfinished->Commit());
  }
  EXPECT_EQ(VALUE_OF(CheckSample(files, kFolder)), kRows);
}

// Calls `scenario` with the number of the call to fail, until one runs without a failure.
template <typename Scenario>
void ForEachCall(bool for_good, Scenario scenario) {
  for (int call = 0;; ++call) {
    MemoryFileSystem files;
    bool failed = false;
    scenario(
        files, [&] { files.FailCall(call, for_good); },
        [&] {
          failed = files.has_failed();
          files.Heal();
        });
    if (!failed) return EXPECT(call > 5);
  }
}

TEST(AFailureOfAnyCallIsReportedAndLeavesAWayOn) {
  for (const Policy* policy : kPolicies) {
    ForEachCall(false, [&](MemoryFileSystem& files, auto arm, auto heal) {
      std::string saved;
      arm();
      const absl::Status status = Write(files, *policy, &saved);
      heal();
      EXPECT(status.ok() || absl::StrContains(status.message(), "No space left"));
      ExpectRecovery(files, *policy, status.ok(), saved);
    });
  }
}

TEST(APowerCutAtAnyCallKeepsWhatWasSavedOrCommitted) {
  for (const Policy* policy : kPolicies) {
    for (const Names names : {Names::kLost, Names::kKept, Names::kOnlyMetadataKept}) {
      ForEachCall(true, [&](MemoryFileSystem& files, auto arm, auto heal) {
        std::string saved;
        arm();
        const absl::Status status = Write(files, *policy, &saved);
        heal();
        files.CutPower(names);
        ExpectRecovery(files, *policy, status.ok(), saved);
      });
    }
  }
}

TEST(APowerCutWhileANamedRunIsReplacedLeavesTheOldRowsOrTheNew) {
  for (const Names names : {Names::kLost, Names::kKept, Names::kOnlyMetadataKept}) {
    ForEachCall(true, [&](MemoryFileSystem& files, auto arm, auto heal) {
      std::string saved;
      EXPECT_OK(Write(files, kReplacing, &saved, 4));
      arm();
      const bool committed = Write(files, kReplacing, &saved).ok();
      heal();
      files.CutPower(names);
      const int64_t rows = VALUE_OF(CheckSample(files, kFolder));
      EXPECT(rows == kRows || (rows == 4 && !committed));
    });
  }
}

TEST(APowerCutWhilePartsAreJoinedLosesNoFinishedPart) {
  const PartPolicy first(2, 0, 2), second(2, 1, 2);
  ForEachCall(true, [&](MemoryFileSystem& files, auto arm, auto heal) {
    std::string saved;
    EXPECT_OK(Write(files, first, &saved));
    arm();
    Write(files, second, &saved, 0).IgnoreError();
    heal();
    files.CutPower(Names::kLost);
    if (VALUE_OF(second.Decide(files, kFolder, false)) == Policy::Action::kWrite) {
      EXPECT_OK(Write(files, second, &saved, 0));
    }
    EXPECT_EQ(VALUE_OF(CheckSample(files, kFolder)), kRows);
  });
}

TEST(AFailureOrPowerCutWhileARunMovesToItsKeyLeavesItWholeOrAbsent) {
  for (const bool cuts_power : {false, true}) {
    ForEachCall(cuts_power, [&](MemoryFileSystem& files, auto arm, auto heal) {
      const auto write = [&files]() -> absl::Status {
        TDB_ASSIGN_OR_RETURN(const auto unfinished,
                             BeginSample({files, executor, kInTurn, "/path/new", {}, kRows}));
        TDB_RETURN_IF_ERROR(AppendSample(*unfinished, kRows));
        return unfinished->CommitIn(kFolder);
      };
      arm();
      const bool committed = write().ok();
      heal();
      if (cuts_power) files.CutPower(Names::kOnlyMetadataKept);
      const absl::StatusOr<int64_t> rows = CheckSample(files, kFolder);
      if (!committed && !rows.ok()) {
        EXPECT_CODE(rows, kNotFound);
        EXPECT_OK(write());
      }
      EXPECT_EQ(VALUE_OF(CheckSample(files, kFolder)), kRows);
    });
  }
}

TEST(AFailureOfAnyReadIsReported) {
  ForEachCall(false, [&](MemoryFileSystem& files, auto arm, auto heal) {
    std::string saved;
    EXPECT_OK(Write(files, kByRow, &saved));
    arm();
    const absl::StatusOr<int64_t> rows = CheckSample(files, kFolder);
    EXPECT(files.has_failed() ? absl::IsResourceExhausted(rows.status()) : *rows == kRows);
    heal();
  });
}

TEST(AChangeToAnyByteIsDataLossThatNamesItsFile) {
  for (const Compression compression :
       {Compression::kAuto, Compression::kGzip, Compression::kNone}) {
    MemoryFileSystem files;
    const auto unfinished =
        VALUE_OF(BeginSample({files, executor, kByRow, kFolder, {compression}}));
    EXPECT_OK(AppendSample(*unfinished, 8, 2));  // Without compression, a mask has two pages.
    EXPECT_OK(unfinished->Commit());
    const Contents contents = VALUE_OF(ReadMetadata(files, kFolder))->contents;
    EXPECT_EQ(contents.features.count(kDictionaryFeature) > 0, compression == Compression::kAuto);
    const Segment& segment = contents.segments.at(0);
    for (const std::string& name : {segment.path(0), segment.path(1), std::string(kMetadataName)}) {
      for (char& byte : files.Bytes(JoinPath(kFolder, name))) {
        byte ^= 0x10;
        const absl::Status status = CheckSample(files, kFolder).status();
        EXPECT_CODE(status, kDataLoss);
        EXPECT(absl::StrContains(status.message(), name));
        byte ^= 0x10;
      }
    }
    EXPECT_EQ(VALUE_OF(CheckSample(files, kFolder)), 8);
  }
}

TEST(MetadataCannotNameAFileOutsideItsFolder) {
  for (const char* name : {"../x", "/etc/x", "a/../../x", "", "a//b", ".."}) {
    for (const bool in_run : {false, true}) {
      Metadata metadata{true, 0, {"run"}};
      metadata.contents = {
          1, 1, 0, {0}, {{in_run ? name : "run", 1, {{in_run ? "a" : name, 9}}, 4}}};
      EXPECT_CODE(ParseMetadata(FormatMetadata(metadata)), kDataLoss);
      metadata.contents.segments[0] = {"run", 1, {{"a/b", 9}}, 4};
      EXPECT_OK(ParseMetadata(FormatMetadata(metadata)));
    }
  }
}

TEST(DeepJsonIsRefusedRatherThanAborting) {
  EXPECT_CODE(ParseMetadata(std::string(100000, '[')), kDataLoss);
  EXPECT_CODE(ParseMetadata("{/*\"*/\"a\":" + std::string(100000, '[')), kDataLoss);
}

}  // namespace
}  // namespace tf_databuf
