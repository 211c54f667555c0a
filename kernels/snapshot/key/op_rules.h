// What the key knows about particular ops. An op that no rule names counts with all of its inputs
// and attributes, so a missing rule can cost a needless write but never serves stale rows.

#ifndef KERNELS_SNAPSHOT_KEY_OP_RULES_H_
#define KERNELS_SNAPSHOT_KEY_OP_RULES_H_

#include <initializer_list>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op_def.pb.h"

namespace tf_databuf {

bool IsOneOf(absl::string_view name, std::initializer_list<absl::string_view> names);

// The error for a part of a pipeline that has no digest, with the remedy.
absl::Status CannotHash(absl::string_view what);

bool MakesDataset(const tensorflow::OpDef& op);

// The name under which an op is hashed. A dataset op's has no version and no "Parallel".
std::string CanonicalName(const tensorflow::OpDef& op);

// Whether the op hands its first input on as it is, at most sooner.
bool IsTransparent(absl::string_view canonical_name);

// Whether an input or an attribute can change the rows.
bool InputCounts(const tensorflow::NodeDef& node, const tensorflow::OpDef& op,
                 absl::string_view input);
bool AttrCounts(const tensorflow::NodeDef& node, const tensorflow::OpDef& op,
                absl::string_view attr);

// The input that supplies the last arguments of the function in `attr`, the same ones in every
// call. Empty if there is none.
std::string CapturesOf(const tensorflow::OpDef& op, absl::string_view attr);

// Whether the op matters even if nothing uses its outputs.
bool HasEffect(const tensorflow::OpDef& op);

// Whether one run of the op can change what a later one gives.
bool Remembers(const tensorflow::OpDef& op);

// Whether the op changes the resource in its first input and tells nothing about it.
bool OnlyWrites(const tensorflow::OpDef& op);

// Whether reordering the rows of the dataset op's input does no more than reorder its own, given
// that its functions remember nothing.
bool IgnoresOrder(absl::string_view canonical_name);

}  // namespace tf_databuf

#endif  // KERNELS_SNAPSHOT_KEY_OP_RULES_H_
