import json
import os
import re
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastwatch.events import Event
from mastwatch.privacy.redact import MAX_NAME_CHARS, Redactor

BODY = "Zq7Lm2Xc9Vb4Nk8Rt5Wy3Hd6Fg1Js0PaUe4Ti7Oo"
MARKER = re.compile(r"\[redacted:[0-9a-f]{8}\]")

# Built from parts, so that no scanner takes this file for a leak.
PREFIXED = ["sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "github_pat_", "glpat-", "xoxb-", "sk_live_", "hf_", "AIza"]
NAMED = [
    ("password=hunter2 next", "hunter2"),
    ('{"password": "two words"}', "two words"),
    ('{"db_password":"a\\"quote"}', "quote"),
    (json.dumps({"body": json.dumps({"password": "hunter2"})}), "hunter2"),
    ("{'client_secret': 'swordfish'}", "swordfish"),
    ("export DB_PASS=hunter2", "hunter2"),
    ("Server=db;Uid=sa;Pwd=hunter2;", "hunter2"),
    ("mysql --password hunter2", "hunter2"),
    (f"deploy --token {BODY}", BODY),
    (f"deploy --api-key {BODY}", BODY),
    ("id ASIA" + "IOSFODNN7EXAMPLE.", "IOSFODNN7EXAMPLE"),
    (f"https://hooks.slack.com/services/T1/B2/{BODY}", BODY),
    (f"https://example.com/blob?sv=1&sig={BODY}", BODY),
    (f"AWS_SECRET_ACCESS_KEY={BODY}", BODY),
    (f"X-Api-Key: {BODY}", BODY),
    (f'{{"accessToken": "{BODY}"}}', BODY),
    (f"https://example.com/a?token={BODY}&page=2", BODY),
    (f"Authorization: Basic {BODY}==", BODY),
    (f"curl -H 'X: Bearer {BODY}'", BODY),
    (f"Cookie: session={BODY}; theme=dark", BODY),
    ("postgres://app:p@ss-word@db.internal/orders", "ss-word"),
    ("id AKIA" + "IOSFODNN7EXAMPLE.", "IOSFODNN7EXAMPLE"),
    (f"eyJ{BODY}.eyJ{BODY}.{BODY}", BODY),
    (f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----", BODY),
    (json.dumps(f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY}"), BODY),
    (f"  1→-----BEGIN PRIVATE KEY-----\n  2→{BODY}\n  3→Ab==\n  4→-----END PRIVATE KEY-----", "Ab=="),
    (f"id_rsa:-----BEGIN PRIVATE KEY-----\nid_rsa:{BODY}\n", BODY),
    (json.dumps(json.dumps(json.dumps({"password": 'hunter "2" \\'}))), "hunter"),
    ('{"Authorization": "hunter2hunter2"}', "hunter2"),
    ("Authorization: Api-Key hunter2hunter2", "hunter2"),
    ('[["Authorization", "Basic aHVudGVyMg"]]', "aHVudGVyMg"),
    ("('password', 'hunter2')", "hunter2"),
    ('{"set-cookie": ["sid=hunter2; Path=/"], "ok": "yes"}', "hunter2"),
    ('{"secret": {"current": "swordfish"}, "name": "production"}', "swordfish"),
    ("secrets: {db: swordfish, port: 1}", "swordfish"),
    ("DB_PASSWORD=ab&hunter2;x", "hunter2"),
    ('password                = "hunter2"', "hunter2"),
    ('password: str | None = "hunter2"', "hunter2"),
    ("password = b'hunter2'", "hunter2"),
    ('password = """\nhunter2\n"""', "hunter2"),
    ("password: |\n  hunter2\n", "hunter2"),
    ('<db:password kind="plain">two words</db:password>', "words"),
    ("- name: DB_PASSWORD\n  value: hunter2", "hunter2"),
    ('{"Key":"db_password","Value":"hunter2"}', "hunter2"),
    ('<add key="Password" value="hunter2"/>', "hunter2"),
    (f'{{"SecretString": "{BODY}"}}', BODY),
    (f"SECRET_KEY_BASE={BODY}", BODY),
    (f"| api key | {BODY} |", BODY),
    (f"my password is {BODY}.", BODY),
    (f"secrets:\n  db: {BODY}", BODY),
    (f"aws configure set aws_secret_access_key {BODY}", BODY),
    ("postgres://app:ab/hunter2@db.internal/orders", "hunter2"),
    ("Uid=sa;Pwd={hunter;2};", "hunter"),
    ("app:hunter2@tcp(db:3306)/orders", "hunter2"),
    ("curl -u admin:hunter2 https://example.com", "hunter2"),
    ("mysql -u root -phunter2 shop", "hunter2"),
    ("docker login -u ci -p hunter2 example.com", "hunter2"),
    ("use (dop_v1_" + "0123456789abcdef" * 4 + "), then", "0123456789abcdef"),
    (json.dumps("key\nPMAK-" + "0123456789ab" * 2 + "-" + "0123456789abcdef0" * 2), "0123456789ab"),
    ("ALTER USER bob IDENTIFIED BY 'hunter2';", "hunter2"),
    ("machine example.com login bob password hunter2", "hunter2"),
    ("**Password:** `hunter2`", "hunter2"),
    ('{"user": "bob", "pass": "hunter2"}', "hunter2"),
    ("My password is hunter2.", "hunter2"),
    ('DB_PASSWORD_PROD = SecretStr("hunter2")', "hunter2"),
    ("&quot;password&quot;:&quot;hunter2&quot;", "hunter2"),
    ("next=password%3Dhunter2%26a", "hunter2"),
    (f"\x1b[1mtoken\x1b[0m: {BODY}", BODY),
    ('{"Name":"/db/password","Type":"SecureString","Value":"swordfish"}', "swordfish"),
    ('{"selector":"#password","text":"swordfish"}', "swordfish"),
    ("<key>Password</key><string>swordfish</string>", "swordfish"),
    (f"STRIPE_KEY={BODY}", BODY),
    (f'{{"auths": {{"example.com": {{"auth": "{BODY}"}}}}}}', BODY),
    (f"https://{BODY}@example.com/shop.git", BODY),
    ('["mysql", "-u", "root", "-pswordfish"]', "swordfish"),
    ('["curl","-u","admin:swordfish"]', "swordfish"),
    ("echo swordfish | docker login --password-stdin", "swordfish"),
    ('get(url, auth=("bob", "swordfish"))', "swordfish"),
    ("İİİİ 密码 password: пароль1", "пароль1"),
    # A field beside the value says that it is a password.
    ('{"element": "Password input field", "ref": "e12", "text": "swordfish"}', "swordfish"),
    ('{"fields": [{"name": "Password", "type": "textbox", "ref": "e5", "value": "sword fish"}]}', "fish"),
    ('{"input_text": "swordfish", "index": 4, "selector": "input[name=\'passwd\']"}', "swordfish"),
    (json.dumps({"call": json.dumps({"text": "swordfish", "label": "Mot de passe"})}), "swordfish"),
    ("I will call type({'type': 'password', 'id': 7, 'value': 'swordfish'}) next", "swordfish"),
    ('fill(value="swordfish", placeholder="Your password")', "swordfish"),
    (f'{{"label": "API key", "required": true, "text": "{BODY}"}}', BODY),
    ("await page.getByRole('textbox', { name: 'Password' }).fill('swordfish');", "swordfish"),
    ('driver.find_element(By.ID, "password").send_keys("swordfish")', "swordfish"),
    ('- textbox "Password" [active] [ref=e5]: swordfish', "swordfish"),
    ('<input type="password" class="wide" value="swordfish">', "swordfish"),
    # A column under a secret's name.
    (f'{{"columns": ["user", "api_key"], "rows": [["bob", "{BODY}"], [7, null]]}}', BODY),
    ('{"data": [["swordfish", "bob"]], "fields": [{"name": "password"}, {"name": "user"}]}', "swordfish"),
    ("[('id', 'password', 'role'), (1, 'swordfish', 'admin')]", "swordfish"),
    (f"Access key ID,Secret access key\r\nbob,{BODY}\r\n", BODY),
    ('"name";"password";"note"\n"Bob; jr";"swordfish";""', "swordfish"),
    (json.dumps({"output": "user\tpassword\nbob\tswordfish", "code": 0}), "swordfish"),
    ("| user | Password |\n|---|---|\n| bob | swordfish |", "swordfish"),
    (" id | password_hash | role\n----+---+---\n  1 | swordfish | admin\n(1 row)", "swordfish"),
    ("USER   PASSWORD    AGE\nbob    swordfish   3d", "swordfish"),
    # A list of arguments, and a command's standard input.
    ('["tool", "--password", "swordfish"]', "swordfish"),
    ("['keytool', '-storepass', 'swordfish', '-list']", "swordfish"),
    ("args:\n  - --db-password\n  - swordfish", "swordfish"),
    ("echo 'swordfish' | sudo -S apt update", "swordfish"),
    ("sudo -kS id <<< 'swordfish'", "swordfish"),
    ("echo bob:swordfish | chpasswd", "swordfish"),
    # Other names for a password, and other languages.
    ("SMTP_PW=swordfish", "swordfish"),
    (f'{{"sessionid": "{BODY}"}}', BODY),
    ("token mwt_" + "0123456789abcdef" * 3, "0123456789abcdef"),
    *((f"{word}: swordfish", "swordfish") for word in ("Passwort", "Contraseña", "senha", "ПАРОЛЬ", "비밀번호")),
    ("密码\uff1aswordfish\uff0c谢谢", "swordfish"),
    ("パスワードはhunter2です", "hunter2"),
    (json.dumps({"密码": "swordfish"}), "swordfish"),
    ("用户,密码\n张三,swordfish", "swordfish"),
]
INNOCENT = [
    "Reset your password if the token expired; the key is under the mat.",
    '{"max_tokens": 100000000, "key": "customer-1009", "password": null}',
    "token = lexer.next_token()\npassword = request.form['password']\nif password == other:",
    "task-1234567890-abcdefghijklmnop and risk-assessment-for-the-year-2026",
    "https://example.com:8080/a@b and PWD=/home/app",
    "the bearer of this letter",
    'special_tokens = default_tokens; max_passes = 5; print("Password:", value, "!") and `if passwd:` then `x`',
    'fields = ["password", "email"]; PasswordResetTokenGenerator.make_token_with_timestamp',
    '{"password": {"type": "string", "description": "The account password"}}',
    "Authorization: required for this page\nEnter your password:\nLogin failed",
    "docker run -u 1000:1000 mysql -P3306; login --password --verbose; password=${DB_PASSWORD} password={name}",
    "commit 3f2a9c1d5e7b4a6f8c0d2e4f6a8b0c1d3e5f7a9b calls s.getUnresolvedReferencess",
    f'Bad token, request_id: {BODY}; then {{"idempotency_key": "{BODY}"}}',
    "check(password1, password2); hash the password (sha256); password 2026-01-01T10",
    "usage: login <password> <token>",
    '{"element": "Forgot password link", "ref": "e3", "text": "Forgot password?"}',
    '{"role": "tool", "name": "reset_password", "content": "A link was sent"}',
    '{"title": "Reset your password", "id": 4, "text": "Open the settings first"}',
    '{"columns": ["token", "price"], "rows": [["ETH", 3100], ["Ethereum Classic", 20]]}',
    "model,max_tokens,password_changed\nsmall,1000000000,2026-01-01",
    "def connect(\n    host, user, password,\n    port, retries, timeout,\n):",
    "First, enter your password\nThen, press the button.",
    '["login", "--password", "--verbose"]',
    f'{{"session_id": "{BODY}", "sessionId": "{BODY}", "resenha": "muito bom"}}',
    "忘记密码了怎么办",
]


def cleaned(redactor=None, **fields):
    event = Event(kind="tool", **fields)
    (redactor or Redactor()).clean(event)
    return event


@pytest.mark.parametrize("prefix", PREFIXED)
@pytest.mark.parametrize("around", ["use {} now", '"line\\n{}"', "密钥{}"])
def test_a_key_with_a_known_prefix_is_redacted(prefix, around):
    redacted = Redactor().redact(around.format(prefix + BODY))
    assert BODY[:8] not in redacted
    assert BODY[-8:] not in redacted


@pytest.mark.parametrize(("text", "secret"), NAMED)
def test_a_named_secret_is_redacted_once(text, secret):
    redacted = Redactor().redact(text)
    assert secret not in redacted
    assert len(MARKER.findall(redacted)) == 1
    assert Redactor().redact(redacted) == redacted


@pytest.mark.parametrize("text", INNOCENT)
def test_ordinary_text_is_left_alone(text):
    assert Redactor().redact(text) == text


def test_json_arguments_stay_json():
    args = json.loads(cleaned(args=json.dumps({"password": 'a"b\\', "user": "ann"})).args)
    assert args["user"] == "ann"
    assert MARKER.fullmatch(args["password"])


def test_equal_secrets_stay_equal_and_different_ones_different():
    first, again, other = (Redactor().redact(f"password={word}") for word in ("one", "one", "two"))
    assert first == again != other


def markers_in_a_new_process(state_home, secret, user, **variables):
    code = """
import sys
from mastwatch.events import Event
from mastwatch.privacy.redact import Redactor
event = Event(kind="run_start", text=f"password={sys.argv[1]} for {sys.argv[2]}", user=sys.argv[2])
Redactor([r"\\w+@\\w+"]).clean_all([event])
print(event.text, event.user)"""
    environment = {**os.environ, "XDG_STATE_HOME": str(state_home), **variables}
    return MARKER.findall(
        subprocess.check_output([sys.executable, "-c", code, secret, user], env=environment, text=True)
    )


def test_a_relaunched_job_has_the_same_markers_and_they_confirm_no_guess(tmp_path):
    password, address, user = markers_in_a_new_process(tmp_path / "a", "hunter2", "ann@example")
    assert address == user
    assert markers_in_a_new_process(tmp_path / "a", "hunter2", "ann@example") == [password, user, user]
    assert (tmp_path / "a" / "mastwatch" / "key").stat().st_mode & 0o077 == 0
    # A wrong guess at a password gives the marker that the right one does, even with the key.
    wrong_guess, _, other_user = markers_in_a_new_process(tmp_path / "a", "swordfish", "bob@example")
    assert (wrong_guess, other_user != user) == (password, True)
    # Without the key, the right guess at a user gives another marker.
    assert markers_in_a_new_process(tmp_path / "b", "hunter2", "ann@example")[2] != user


def test_machines_that_share_a_key_agree_on_users_and_keep_no_file(tmp_path):
    one, two = (
        markers_in_a_new_process(tmp_path / machine, "hunter2", "ann@example", MASTWATCH_FINGERPRINT_KEY="shared")
        for machine in "ab"
    )
    assert (one, list(tmp_path.iterdir())) == (two, [])


def test_text_is_redacted_where_no_key_can_be_kept(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert MARKER.fullmatch(Redactor(["ann"]).redact("ann"))
    assert "set MASTWATCH_FINGERPRINT_KEY" in caplog.text


def test_a_marker_that_a_hook_wrote_is_not_redacted_again():
    assert Redactor([r"[0-9a-f]{8}"]).redact("key [redacted:7c41e09b]") == "key [redacted:7c41e09b]"


def test_the_users_patterns_apply_to_every_text_field():
    event = cleaned(Redactor([r"\d{3}-\d{4}"]), text="call 555-0100", args="555-0100", result="555-0100 is busy")
    assert "555" not in f"{event.text}{event.args}{event.result}"
    assert event.result.endswith("] is busy")


def test_a_pattern_that_matches_markers_or_nothing_does_no_harm():
    redactor = Redactor(["[a-z]+", "X*"])
    once = redactor.redact("1 abc 2")
    assert MARKER.sub("_", once) == "1 _ 2"
    assert redactor.redact(once) == once


def test_long_text_keeps_both_ends_and_stays_distinct():
    one, two = (cleaned(result=f"first{' x' * 9000}{middle}{' x' * 9000}last").result for middle in "ab")
    assert len(one) <= 16_000
    assert one.startswith("first")
    assert one.endswith("last")
    assert one != two


def test_no_part_of_a_secret_survives_the_cut():
    for padding in range(20, 90):
        text = f"{'.' * padding} sk-{BODY} {'.' * 400}"
        assert "Zq7" not in cleaned(Redactor(max_chars=200), text=text).text


def test_long_names_are_capped_and_stay_distinct():
    one, two = (cleaned(agent="a" * 500 + end).agent for end in "12")
    assert len(one) == MAX_NAME_CHARS
    assert one != two


fragments = st.sampled_from([*(text for text, _ in NAMED), *INNOCENT, "\0", "\ud800", "sk-" + BODY])
texts = st.lists(fragments | st.text(st.characters(), max_size=30), max_size=12).map(" ".join)


@given(texts, texts, st.integers(1, 600))
def test_any_event_becomes_storable_and_a_second_cleaning_changes_nothing(text, name, max_chars):
    redactor = Redactor(max_chars=max(max_chars, 100))
    event = cleaned(redactor, result=text, run=name, tool=name)
    stored = msgspec.json.encode(event)
    assert "\0" not in event.result + event.run + event.tool
    assert len(cleaned(Redactor(max_chars=max_chars), result=text).result) <= max_chars
    redactor.clean(event)
    assert msgspec.json.encode(event) == stored


@given(st.lists(texts, max_size=6), st.sampled_from([(), ("^the", "[0-9]$", "x*"), (r"\Athe",), ("(?<=a)b",)]))
def test_cleaning_many_events_at_once_gives_the_same(results, patterns):
    redactor = Redactor(patterns, max_chars=400)
    events = [Event(kind="tool", result=result) for result in results]
    redactor.clean_all(events)
    assert events == [cleaned(redactor, result=result) for result in results]


def test_every_secret_is_found_at_either_end_of_a_text_among_others():
    events = [Event(kind="tool", text="plain", args=text) for text, _ in NAMED]
    Redactor().clean_all(events)
    assert [event.args for event in events] == [Redactor().redact(text) for text, _ in NAMED]


@pytest.mark.timeout(120)
def test_a_users_pattern_cannot_stall():
    assert cleaned(Redactor(["(a+)+$"]), text="a" * 5000 + "!").text == "a" * 5000 + "!"


@pytest.mark.parametrize(
    ("pattern", "text", "slow"),
    [
        (r"[\w.]{1,64}@\w{1,255}", "zoë.müller@例子", False),
        (r"\d{,3}\s\u00e9\Z", "١٢٣\u00a0é", False),
        (r"\bJosé\b", "José", True),
        (r"(?<!\d)(\d)\1", "77", True),
    ],
)
def test_a_users_pattern_means_what_it_does_in_python(pattern, text, slow, caplog):
    assert MARKER.fullmatch(Redactor([pattern]).redact(text))
    assert ("may make it slow" in caplog.text) == slow


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "unit",
    [
        "eyJ",
        "eyJ-",
        "\\neyJaaaaaaaa",
        "sk-",
        "://a:",
        "token=",
        'token=\\"',
        "token='\"",
        "bearer  ",
        "cookie:a",
        "hf_",
        "_",
        "--token ",
        "private key-----",
        "password=a.",
        'password="\\',
        "secret:",
        "AIza",
        "ASIAa",
        "sig=://",
        "xoxb-",
        "token=[",
        "token=['",
        "<token>",
        "--token -",
        "mysql ",
        "token','",
        "authorization:a ",
        "cookie=;",
        "password 1",
        "password-",
        "echo a|",
        "A_KEY=",
        '{"name":"password",',
        '["password",["',
        "password,a\n",
        "a,password\n",
        ":'password, ",
        "password ",
        "<input password",
        "密码",
        "sudo -S",
    ],
)
def test_hostile_text_finishes(unit):
    # A quadratic pattern would need minutes for this much.
    assert len(cleaned(text=unit * (100_000 // len(unit))).text) <= 16_000


def test_every_row_of_a_table_is_redacted_and_what_follows_it_is_not():
    redacted = Redactor().redact("Found:\nuser,password\nann,apple\nbob,\ncy,cherry\nDone.\nnext,step")
    assert MARKER.sub("_", redacted) == "Found:\nuser,password\nann,_\nbob,\ncy,_\nDone.\nnext,step"
