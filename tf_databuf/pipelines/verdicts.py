"""For each op that makes a dataset or has a state, whether a resumed run gets the same from it.

Only what is listed as exact is trusted. A test holds the lists against TensorFlow's registry.
"""

import enum
import re
from typing import Any

import tensorflow as tf

from tf_databuf import _tf_private


class Verdict(enum.Enum):
    EXACT = "It keeps nothing, or its iterator saves all that it keeps."
    COUNTS_EPOCHS = "It is exact once the counter that lives in its dataset is saved too."
    WRITES_VARIABLE = "It is exact in a step, whose variables are saved."
    USES_RESOURCE = "It is exact if the table, buffer, queue or iterator that it changes is saved."
    RANDOM = "It draws from a generator that lives in its kernel."
    PYTHON = "It runs Python, which may keep anything."
    INEXACT = "It depends on a clock, on another process, or on files that it writes."
    UNPROVEN = "Nothing has shown that it is exact."


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# By kind. The generated pipelines in tests/ have each exact one that has a public function.
_DATASETS = {
    Verdict.EXACT: _names("""
        AssertCardinality AssertNext AssertPrev Batch Cache Concatenate CSV DenseToSparseBatch
        DirectedInterleave Filter FixedLengthRecord FlatMap GroupByReducer GroupByWindow
        IgnoreErrors Interleave LegacyParallelInterleave List Load Map MapAndBatch MatchingFiles
        MaxIntraOpParallelism Model Options PaddedBatch ParallelBatch ParallelFilter
        ParallelInterleave ParallelMap ParseExample Prefetch PrivateThreadPool Range Rebatch Repeat
        Scan Shard Skip Sleep SnapshotNestedReader SnapshotReader SparseTensorSlice Take TakeWhile
        Tensor TensorSlice TextLine TFRecord Unbatch Unique Window Zip
        DatabufSegment DatabufSnapshot
    """),
    Verdict.COUNTS_EPOCHS: _names("""
        Random Shuffle ShuffleAndRepeat
        DatabufBucketed DatabufRandomKeys DatabufReader DatabufStream
    """),
    Verdict.PYTHON: _names("Generator"),
    Verdict.INEXACT: _names("DataService LegacySnapshot Snapshot"),
    Verdict.UNPROVEN: _names("""
        AutoShard BytesProducedStats ChooseFastest ChooseFastestBranch FilterByLastComponent
        Finalize FromGraph GlobalShuffle IndexFlatMap LatencyStats ListSnapshotChunks LMDB
        NonSerializable Optimize Rewrite Sampling Save SetStatsAggregator SlidingWindow
        SnapshotChunk Sql ThreadPool WeightedFlatMap DatabufMaterialize
    """),
}

# By name, without a version. An op that calls functions is as exact as they are.
_STATEFUL_OPS = {
    Verdict.EXACT: _names("""
        _Arg _DeviceArg _DeviceRetval _Retval _HostRecv _HostSend _Recv _Send Recv Send
        _If _While Case If While StatefulPartitionedCall XlaCallModule XlaIf XlaLaunch XlaWhile
        DatasetToSingleElement ReduceDataset DeviceIndex GuaranteeConst SyncDevice
        DeepCopy Empty _ParallelConcatStart StatelessRandomGetAlg XlaDequantize
        _ReadVariablesOp _VarHandlesOp DisableCopyOnRead ReadVariableOp ResourceGather
        ResourceGatherNd VarHandleOp VariableShape VarIsInitializedOp
        HashTable AnonymousHashTable InitializeTable InitializeTableFromDataset
        InitializeTableFromTextFile LookupTableExport LookupTableFind LookupTableSize
        AnonymousIterator DeleteIterator DummyIterationCounter DummyMemoryCache DummySeedGenerator
        Stack StackClose StackPop StackPush TemporaryVariable
        TensorArray TensorArrayClose TensorArrayConcat TensorArrayGather TensorArrayGrad
        TensorArrayGradWithShape TensorArrayRead TensorArrayScatter TensorArraySize
        TensorArraySplit TensorArrayWrite
        Assert CheckNumerics DebugIdentity DumpTensor Print WriteFile
        CloseSummaryWriter CreateSummaryFileWriter FlushSummaryWriter SummaryWriter
        WriteAudioSummary WriteGraphSummary WriteHistogramSummary WriteImageSummary
        WriteRawProtoSummary WriteScalarSummary WriteSummary
        CollectiveAllToAll CollectiveAssignGroup CollectiveBcastRecv CollectiveBcastSend
        CollectiveGather CollectiveInitializeCommunicator CollectiveReduce CollectiveReduceScatter
        NcclAllReduce NcclBroadcast NcclReduce _NcclBroadcastRecv _NcclBroadcastSend _NcclReduceRecv
        _NcclReduceSend ConsumeMutexLock Mutex MutexLock
        CudnnRNN CudnnRNNBackprop
        DatabufGather
    """),
    Verdict.WRITES_VARIABLE: _names("""
        AssignAddVariableOp AssignSubVariableOp AssignVariableOp ResourceCountUpTo
        ResourceStridedSliceAssign RngReadAndSkip RngSkip StatefulRandomBinomial
        StatefulStandardNormal StatefulTruncatedNormal StatefulUniform StatefulUniformFullInt
        StatefulUniformInt
    """),
    Verdict.USES_RESOURCE: _names("""
        LookupTableImport LookupTableInsert LookupTableRemove
        IteratorGetNext IteratorGetNextAsOptional IteratorGetNextSync MakeIterator
        DeserializeIterator SerializeIterator
        QueueClose QueueDequeue QueueDequeueMany QueueDequeueUpTo QueueEnqueue QueueEnqueueMany
        QueueIsClosed QueueSize DatabufInsertSequence DatabufSaveState DatabufTakeSegments
    """),
    Verdict.RANDOM: _names("""
        Multinomial NonDeterministicInts ParameterizedTruncatedNormal RandomCrop RandomGamma
        RandomPoisson RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt
        SampleDistortedBoundingBox TruncatedNormal
    """),
    Verdict.PYTHON: _names("EagerPyFunc PyFunc"),
    Verdict.INEXACT: _names("Timestamp"),
    Verdict.UNPROVEN: _names("""
        AddManySparseToTensorsMap AddSparseToTensorsMap TakeManySparseFromTensorsMap AllToAll
        AnonymousMemoryCache DeleteMemoryCache Barrier CalibrationStatisticsSaver CollectivePermute
        ConditionalAccumulator ConvertToCooTensor CreateSummaryDbWriter CrossReplicaSum
        DatasetToTFRecord DestroyResourceOp DistributedSave FileSystemSetConfiguration GlobalIterId
        ImportEvent LoadAndRemapMatrix MakeWeakResourceHandle MergeV2Checkpoints NegTrain
        OneShotIterator RecordInput RemoteCall ResourceConditionalAccumulator Restore RestoreSlice
        RiscWhile Save SaveDataset SaveSlices Skipgram SparseConditionalAccumulator ThreadPoolHandle
        UpdateTaskIdAndGlobalCoreArray Variable WorkerHeartbeat
        DatabufBytesLoaded DatabufCollectGarbage DatabufCompareSnapshots DatabufDescribeStorage
        DatabufEpochCounters DatabufOpenSnapshot DatabufReadEpochCounters DatabufVerifySegment
        DatabufWriteEpochCounters DatabufLabelSnapshot DatabufRowsDigest DatabufAddToDigest
        DatabufOpenIntake DatabufBeginIntake DatabufAppendToIntake DatabufSaveIntake
        DatabufCommitIntake DatabufCloseIntake DatabufIsStored
    """),
}

# Whole families, for ops that are not listed by name. None is trusted as it stands.
_FAMILIES = {
    Verdict.WRITES_VARIABLE: re.compile(r"Resource(Sparse)?Apply|ResourceScatter"),
    Verdict.USES_RESOURCE: re.compile(r"Databuf(Buffer|Barrier)"),
    Verdict.RANDOM: re.compile(r"\w+CandidateSampler"),
    Verdict.UNPROVEN: re.compile(
        r"\w*(TPU|Xla|DTensor|Minibatch|DedupData|BoostedTrees|Rpc|ScopedAllocator|StatsAggregator)"
        r"|\w*(Iterator|SeedGenerator|Session(Handle|Tensor)|Mutable\w*HashTable|Queue$|Reader)"
        r"|(In|Out)feed|ResourceAccumulator|(Ordered)?Map[A-Z]|Stage|Unstage"
        # The ops of TensorFlow's own tests.
        r"|DevicePlacementOp|DtypeWithDefaultOp|GraphDefVersion|IsResourceHandleRefCounting"
        r"|IsTensorFloat32Enabled|RequiresOlderGraphVersion|Resource(Create|Initialized|Using)Op"
        r"|Sleep(Identity)?Op|StubResourceHandleOp|TestAttr"
    ),
}


def kind_of(name: str) -> str:
    """What the versions of a dataset op, and the stock class behind them, have in common."""
    kind = re.sub(r"^_|^Experimental|Dataset|V\d$", "", name)
    return "CSV" if kind == "Csv" else kind


def of_kind(kind: str) -> Verdict | None:
    """None if nobody has judged that dataset."""
    return next((verdict for verdict, kinds in _DATASETS.items() if kind in kinds), None)


def makes_dataset(op: str) -> bool:
    definition = _tf_private.graphs.op_definition(op)
    outputs = definition.output_arg if definition else []
    return (
        "Dataset" in op
        and "DatasetVariant" not in op
        and op != "DatasetToSingleElement"
        and len(outputs) == 1
        and outputs[0].type == tf.variant.as_datatype_enum
    )


def of_op(op: str) -> Verdict | None:
    """None if nobody has judged it. Calling a function, which `op` may name, is exact."""
    if makes_dataset(op):
        return of_kind(kind_of(op))
    definition = _tf_private.graphs.op_definition(op)
    if definition is None or not definition.is_stateful:
        return Verdict.EXACT
    name = re.sub(r"^Experimental|V\d$", "", op)
    listed = (verdict for verdict, names in _STATEFUL_OPS.items() if name in names)
    by_family = (verdict for verdict, pattern in _FAMILIES.items() if pattern.match(name))
    return next(listed, None) or next(by_family, None)


def of_node(node: Any) -> Verdict:
    """Of a NodeDef. A few ops draw random numbers only under some attributes."""
    if node.op.startswith("CudnnRNN") and "dropout" in node.attr and node.attr["dropout"].f:
        return Verdict.RANDOM
    if node.op in ("FractionalAvgPool", "FractionalMaxPool") and not node.attr["deterministic"].b:
        return Verdict.RANDOM
    return of_op(node.op) or Verdict.UNPROVEN
