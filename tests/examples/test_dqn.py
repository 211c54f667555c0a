import signal

import pytest

from tests.processes import Child, in_new_process
from tests.resuming import plain


@pytest.mark.parametrize(
    "options", [{}, {"n_step": 3, "priorities": True}], ids=["plain", "3-step"]
)
def test_a_killed_run_resumes_with_its_buffer_and_ends_like_an_unbroken_one(options, tmp_path):
    def train(folder, kill_after=None):
        from examples import dqn

        agent = dqn.train(tmp_path / folder, 5, save_every=3, kill_after=kill_after, **options)
        return plain((agent.online.get_weights(), agent.buffer.get_all()))

    with Child(train, "killed", 4) as child:
        assert child.exit_code() == -signal.SIGKILL
    # A run that began again would be killed in its first episode.
    assert in_new_process(train, "killed", 1) == in_new_process(train, "unbroken")


def test_actors_in_other_processes_feed_the_learner_at_its_pace(tmp_path):
    def train():
        from examples import dqn

        agent = dqn.train(tmp_path, 12, save_every=6, n_step=3, priorities=True, actors=2)
        (rows,) = agent.buffer.save(tmp_path / "rows", episodes=True).dataset(batch_size=10_000)
        return int(agent.optimizer.iterations), len(rows["env_id"]), sum(plain(rows["is_last"]))

    updates, steps, episodes = in_new_process(train)
    assert episodes >= 12
    assert abs(steps - 64 - updates) <= 8
