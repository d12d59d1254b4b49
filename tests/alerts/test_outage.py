from mastwatch.alerts.alert import outage_alert
from mastwatch.alerts.outage import OutageAlarm
from mastwatch.alerts.outage_file import OutageFile
from mastwatch.alerts.targets import configured_targets
from mastwatch.alerts.transport import SendResult
from mastwatch.config import load_settings


def told(folder, target, broken, answer=lambda _: SendResult()):
    """Ring for ten minutes, and return the second and status of each request."""
    requests = []

    def post(notification):
        requests.append((now, notification.status))
        return answer(now)

    [target] = configured_targets(load_settings(**{target: "http://127.0.0.1:9"}))
    alarm = OutageAlarm(target, post, OutageFile(folder, target.name))
    for now in range(600):
        alarm.present = outage_alert("the disk is full", "http://localhost", now) if broken(now) else None
        alarm.ring(now)
    return requests


def test_a_fault_that_comes_and_goes_is_one_page(tmp_path):
    assert told(tmp_path, "webhook", lambda now: now in (10, 20, 40)) == [(10, "firing"), (70, "resolved")]


def test_alertmanager_is_reminded_and_given_time_to_notify(tmp_path):
    reminders = [(second, "firing") for second in range(0, 301, 60)]
    assert told(tmp_path, "alertmanager", lambda now: now == 0) == [*reminders, (305, "resolved")]


def test_the_page_is_retried_even_if_the_fault_is_over(tmp_path):
    requests = told(
        tmp_path,
        "webhook",
        lambda now: now == 0,
        lambda now: SendResult() if now else SendResult("429", "receiver", 100),
    )
    assert requests == [(0, "firing"), (100, "firing"), (101, "resolved")]


def test_an_alert_that_was_firing_at_a_restart_resolves_once_the_fault_is_over(tmp_path):
    assert told(tmp_path, "webhook", lambda now: True) == [(0, "firing")]
    assert told(tmp_path, "webhook", lambda now: now > 5) == []
    assert told(tmp_path, "webhook", lambda now: False) == [(10, "resolved")]
    assert told(tmp_path, "webhook", lambda now: False) == []


def test_the_alert_is_sent_even_where_it_cannot_be_remembered(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert told(tmp_path / "file", "webhook", lambda now: now == 0) == [(0, "firing"), (30, "resolved")]
    assert "will not resolve if the service restarts" in caplog.text
