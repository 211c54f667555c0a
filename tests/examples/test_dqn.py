import signal

from tests.processes import Child, in_new_process
from tests.resuming import plain


def test_a_killed_run_resumes_with_its_buffer_and_ends_like_an_unbroken_one(tmp_path):
    def train(folder, kill_after=None):
        from examples import dqn

        agent = dqn.train(tmp_path / folder, episodes=5, save_every=3, kill_after=kill_after)
        return plain((agent.online.get_weights(), agent.buffer.get_all()))

    with Child(train, "killed", 4) as child:
        assert child.exit_code() == -signal.SIGKILL
    # A run that began again would be killed in its first episode.
    assert in_new_process(train, "killed", 1) == in_new_process(train, "unbroken")
