#include "kernels/core/snapshot/open_tables.h"

#include <limits>

#include "kernels/core/shared_by_name.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

// Bounds what a long-lived dataset keeps mapped and cached.
constexpr size_t kMaxKept = 8;

}  // namespace

std::shared_ptr<OpenTables> OpenTables::For(FileSystem& files, Executor& executor,
                                            const std::string& path) {
  return SharedByName<OpenTables>(path, files, executor);
}

absl::StatusOr<std::shared_ptr<Table>> OpenTables::Find(const std::string& folder,
                                                        const TableOptions& options, Check check) {
  const absl::StatusOr<FileStat> stat = files_.Stat(JoinPath(folder, kMetadataName));
  if (!stat.ok() && !absl::IsNotFound(stat.status())) return stat.status();

  Folders& folders = folders_.Get([] { return Folders(); });
  MutexLock lock(folders.mutex);
  std::map<std::string, Entry>& entries = folders.entries;
  auto found = entries.find(folder);
  const bool has_no_etag = files_.is_object_store() && stat.ok() && stat->inode == 0;
  if (found != entries.end() && has_no_etag && check == Check::kEveryFile) {
    // Times there are whole seconds, so a replacement of the same size can look unchanged.
    TDB_ASSIGN_OR_RETURN(const std::optional<Metadata> now, ReadMetadata(files_, folder));
    if (!now || now->created_micros != found->second.metadata->created_micros) {
      found = entries.end();
    }
  }
  if (found == entries.end() || !stat.ok() || !(found->second.metadata_stat == *stat)) {
    entries.erase(folder);
    if (!stat.ok()) return nullptr;
    TDB_ASSIGN_OR_RETURN(std::optional<Metadata> metadata, ReadMetadata(files_, folder));
    if (!metadata || !metadata->finished) return nullptr;
    if (entries.size() >= kMaxKept) entries.clear();
    found = entries.emplace(folder, Entry{*stat, std::make_shared<Metadata>(*std::move(metadata))})
                .first;
  }

  Entry& entry = found->second;
  const Key key(options.columns, options.cache_bytes, options.shapes_only, options.max_threads,
                options.cache_name);
  if (entry.tables.count(key) == 0 && entry.tables.size() >= kMaxKept) entry.tables.clear();
  std::shared_ptr<Table>& table = entry.tables[key];
  const size_t limit = check == Check::kEveryFile ? std::numeric_limits<size_t>::max() : 4;
  if (table == nullptr || table->Changed(limit)) {
    TDB_ASSIGN_OR_RETURN(table, Table::Open(files_, executor_, folder, entry.metadata, options));
  }
  return table;
}

absl::StatusOr<std::shared_ptr<Table>> OpenTables::Open(const std::string& folder,
                                                        absl::string_view identity,
                                                        const TableOptions& options, Check check) {
  TDB_ASSIGN_OR_RETURN(std::shared_ptr<Table> table, Find(folder, options, check));
  if (table == nullptr) {
    if (!identity.empty()) return DamageError(folder, absl::StrCat(kMetadataName, " is missing"));
    return absl::NotFoundError(absl::StrCat("There is no finished snapshot in ", folder, "."));
  }
  if (!identity.empty() && table->metadata().Identity() != identity) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Snapshot ", folder, " holds other rows than when it was opened. Open it again."));
  }
  return table;
}

}  // namespace tf_databuf
