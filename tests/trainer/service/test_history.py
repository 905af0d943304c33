import json

from envbridge_protos.generated import envbridge_control_pb2 as api
from envbridge_trainer.run.statistics import REWARD_TAG
from envbridge_trainer.service.history import MetricsHistory


def test_a_resume_replaces_the_steps_that_were_lost_and_a_cut_line_is_left_out(tmp_path):
    points = [(100, 1.0), (200, 2.0), (300, 3.0), (200, 4.0)]
    lines = [
        json.dumps({"behavior": "A", "step": s, "scalars": {REWARD_TAG: r}}) for s, r in points
    ]
    (tmp_path / "summaries").write_text("\n".join([*lines, '{"behav']), encoding="utf-8")
    history = MetricsHistory()
    history.load(tmp_path / "summaries")
    assert history.curves() == {"A": [(100, 1.0), (200, 4.0)]}
    news, count = history.after(3, timeout=0)
    assert ([each.step for each in news], count) == ([200], 4)
    assert history.after(4, timeout=0) == ([], 4)


def test_a_long_curve_is_averaged_and_keeps_its_end():
    history = MetricsHistory()
    for step in range(1, 1001):
        history.add(api.Metrics(behavior="A", step=step, scalars={REWARD_TAG: step % 2}))
    assert history.curves()["A"] == [(step, 0.5) for step in range(4, 1001, 4)]
