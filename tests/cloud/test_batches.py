"""NumPy batches from a store that does not answer."""

import signal
import threading

from tests.cloud.proxy import DROPPED
from tests.cloud.rows import start_program, write_blocks
from tests.processes import DEADLINE_SECONDS

PROGRAM = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
for path in sys.argv[1:]:
    iterator = iter(tdb.Snapshot.open(path, storage_options={"timeout": 3600}).batches(32))
    try:
        next(iterator)
    except KeyboardInterrupt:
        print("at", iterator.get_state()["position"], flush=True)
    if "/first/" in path:
        print(next(iterator)[:, 0].tolist() == [*range(32)], flush=True)
"""


def test_ctrl_c_ends_a_wait_and_loses_nothing_and_the_exit_waits_for_no_store(store):
    names = ("first", "second")
    paths = [write_blocks(f"{store.url}/{name}", 2).path for name in names]
    stalled, answers = ({name: threading.Event() for name in names} for _ in range(2))

    def rule(request):
        name = "first" if "/first/" in request.path else "second"
        if request.reads_a_block and not answers[name].is_set():
            stalled[name].set()
            return answers[name].wait(DEADLINE_SECONDS) and DROPPED

    store.rule = rule
    with start_program(PROGRAM, *paths) as child:
        try:
            for name in names:
                assert stalled[name].wait(DEADLINE_SECONDS)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "at 0\n", child.communicate()[1]
                if name == "first":
                    answers[name].set()
                    assert child.stdout.readline() == "True\n", child.communicate()[1]
            assert "Traceback" not in child.communicate(timeout=DEADLINE_SECONDS / 2)[1]
        finally:
            child.kill()
            for event in answers.values():
                event.set()
    assert child.returncode == 0
