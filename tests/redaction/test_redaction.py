import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harnesslog import record
from harnesslog.record import Actor, Artifact, Run, RunError, Setup, Task
from harnesslog.record.content import PART_CONTENT
from harnesslog.redaction import Redactor, redactor, secret_values
from tests.sinks.conftest import nested_run  # noqa: F401
from tests.support.runs import make_run, make_tool, make_warning

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "q7Zp2LmX9vKd4TnB8cWy1HsE6fRj3GuA5oVi"
KEY = f"sk-ant-api03-{RANDOM}"
PEM = "-----{} RSA PRIVATE" + " KEY-----"


@pytest.mark.parametrize(
    "secret",
    [
        KEY,
        *(f"{prefix}{RANDOM}" for prefix in ("sk-", "sk-proj-", "ghp_", "github_pat_", "glpat-", "xoxb-", "hf_")),
        *(f"{prefix}{RANDOM}" for prefix in ("sk_live_", "ya29.", "npm_")),
        "AKIA" + RANDOM[:16].upper(),
        "AIza" + RANDOM[:35],
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    ],
)
@pytest.mark.parametrize("text", ["{}", "é ({}) é", '"a\\n{}"', "x%3D{}&y", "\x1b[01;31m\x1b[K{}\x1b[m"])
def test_keys_and_tokens_are_masked_wherever_they_stand(secret, text):
    assert Redactor().text(text.format(secret)) == text.format("[REDACTED]")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://app:{}@db:5432/x", "p@ss:w0rd"),
        ("redis://:{}@cache", "hunter2"),
        ("curl -H 'Authorization: Bearer {}' x", "abcdef"),
        ('headers["authorization"] = "Basic {}"', "dXNlcjpwYXNz"),
        ("bearer {}", RANDOM),
        ("x-api-key: {}", RANDOM),
        ("Cookie: {}\nHost: x", "session=abc123def; theme=dark"),
        ("aws_secret_access_key = {}", f"w/{RANDOM}+k"),
        ("export DB_PASSWORD={}\n", "correcthorse"),
        ("STRIPE_KEY={}", RANDOM),
        ("SECRET_KEY_BASE={}", RANDOM),
        ('password = "{}"', "hunter2"),
        ('password = "{}"', "correct horse battery"),
        ("password: {}", "hunter2"),
        ("Server=db;Password={};", "S3cr3t!x"),
        ('"client_secret": "{}"', RANDOM),
        ('\\"apiKey\\": \\"{}\\"', RANDOM),
        ("https://x.test/?access_token={}&page=2", RANDOM),
        ("https://x.test/blob?sv=1&sig={}", RANDOM),
        ("mysql --password={} app", "hunter22"),
        ("deploy --api-key {} app", RANDOM),
        ("curl -u admin:{} https://x.test", "hunter2"),
        ("curl -X POST https://x.test -u admin:{}", "hunter2"),
        ("mysql -u root -p{} app", "hunter2"),
        ("postgres://app:{}@db/x", "ab/cd3"),
        ("https://{}@github.com/a/b", RANDOM),
        ("POSTGRES_PASSWORD: {}\nports:", "supersecret"),
        ("password: {}\r\n", "S3cr3t&more"),
        ("DB_PASSWORD={}\n", "ab3(cd)x;1"),
        ("<password>{}</password>", "hunter2"),
        ("CREATE USER app WITH PASSWORD '{}';", "hunter2"),
        ("machine x.test login me password {}", "hunter2"),
        ("cookie: {}", "session=abc123def"),
        *((text, RANDOM) for text in ('"auth": "{}"', "client-key-data: {}", "Authorization: {}", "ENV API_KEY {}")),
        *((text, RANDOM) for text in ('api_key: str = "{}"', 'getenv("API_KEY", "{}")', "token = `{}`", "/?key={}")),
        *((text, RANDOM) for text in ("- name: DB_PASSWORD\n  value: {}", "API_KEY\x1b[0m\t=\t{}")),
        (PEM.format("BEGIN") + "{}" + PEM.format("END"), f"\n{RANDOM * 2}\nAb==\n"),
        (PEM.format("BEGIN") + "{}" + PEM.format("END"), f"\\n{RANDOM * 2}\\nAb==\\n"),
        (PEM.format("BEGIN") + "{}\n(output ends)", f"\n  2→{RANDOM * 2}\n  3→{RANDOM * 2}"),
    ],
)
def test_secrets_are_known_by_what_stands_around_them(text, secret):
    assert Redactor().text(text.format(secret)) == text.format("[REDACTED]")


@pytest.mark.parametrize(
    "text",
    [
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 sha256:" + "ab12" * 16,
        f"toolu_01{RANDOM} msg_{RANDOM} 123e4567-e89b-12d3-a456-426614174000",
        f"task-{RANDOM} disk-{RANDOM} sk-learn-is-a-library-for-python",
        'token = get_token(); password = os.environ["DB_PASSWORD"]; api_key=api_key',
        "token = b64decode(raw); secret = self.oauth2_secret; token = tokens2[0]; key = sha256sum",
        "def login(password: str, token: Base64Str, secret: bytes32 = None): max_tokens = 32000",
        'TOKEN=$GITHUB_TOKEN API_KEY="${API_KEY}" password: "{{ vault_password }}" SECRET=<your-secret>',
        'API_KEY = "ANTHROPIC_API_KEY"; token = "identifier"; "password": "Password"; CACHE_KEY=users-v2',
        'METADATA_KEY = "plugin-metadata"; private_key: Ed25519PrivateKey; Token: "#d8dee9"',
        'password = "Enter your password"; PASSWORD_MIN_LENGTH=123456',
        'f"Authorization: Bearer {token}" uses bearer authentication/authorization',
        f'next_page_token = "{RANDOM}"; cache_key = "{RANDOM}"',
        "https://example.test:8080/a@b git@example.test:a/b.git postgres://app:${PASSWORD}@db",
        '"registry-auth-token": "^5.0.1", "cookie": "~0.7.1", credentials: "same-origin", token: 2026-01-01T00:00:00Z',
        'private_key = "/etc/ssl/key1.pem"; f(API_KEY=api_key); docker://alpine:3.19@sha256:abcd12',
        "password: required\npassword: Optional[str]\npassword: z.string().min(8)\npassword: Base64Str",
        f"token toolu_01{RANDOM}, key {RANDOM}, token Base64UrlEncodedString2",
        "token_hash: 9fceb02d0ae598e95dc970b74767f193",
        "postgres://db:5432/app?user=a@b.test; mysql -u root -p app; mkdir mysql -pv",
        "http://example.test:8080?to=a@b.test docker run -u 1000:1000 image",
        f'if pem.startswith("{PEM.format("BEGIN")}") and pem.endswith("{PEM.format("END")}"):',
    ],
)
def test_hashes_ids_and_code_are_left_alone(text):
    assert Redactor().text(text) is text


def test_every_field_described_as_content_is_listed():
    lists = [*record.PART_KEYS, "operator_actions", "scores"]
    parts = {name: Run.model_fields[name].annotation.__args__[0] for name in lists}
    described = {
        name: tuple(field for field, info in part.model_fields.items() if (info.description or "")[:8] == "Content.")
        for name, part in parts.items()
    }
    assert {name: fields for name, fields in described.items() if fields} == PART_CONTENT


@pytest.fixture
def full_run(nested_run):  # noqa: F811
    update = {
        "error": RunError(type="billing", message="private"),
        "actors": [Actor(actor_id="main", error="private")],
        "tasks": [Task(task_id="t", description="private")],
        "artifacts": [Artifact(artifact_id="a", path="private", diff="private", value={"a": ["private"]})],
    }
    return nested_run.model_copy(update=update)


def test_all_content_is_masked_and_the_original_is_untouched(full_run):
    leaky = Run.model_validate_json(full_run.model_dump_json().replace("private", KEY))
    assert Redactor().run(leaky).model_dump_json() == full_run.model_dump_json().replace("private", "[REDACTED]")
    assert leaky.input.startswith(KEY)
    assert Redactor().warning(make_warning(evidence=[KEY])).evidence == ["[REDACTED]"]


def test_what_is_clean_is_not_copied(full_run):
    assert Redactor().run(full_run) is full_run
    assert Redactor(redact=str).run(full_run) is full_run


def test_the_users_function_sees_all_content_but_not_the_reserved_metadata(full_run):
    run = full_run.model_copy(update={"metadata": {"sdk": "codex", "note": "private"}})
    masked = Redactor(redact=lambda text: "gone").run(run)
    assert "private" not in masked.model_dump_json()
    assert masked.metadata == {"sdk": "codex", "note": "gone"}


@pytest.mark.parametrize("options", [{"content": False}, {"redact": int}, {"redact": lambda text: None}])
def test_when_content_is_off_or_masking_fails_the_figures_stay(full_run, options, caplog):
    run = Redactor(**options).run(full_run)
    assert "private" not in run.model_dump_json() + caplog.text
    assert (run.content_recorded, run.metrics, run.metadata) == (False, full_run.metrics, full_run.metadata)
    assert [(tool.name, tool.status) for tool in run.tools] == [("Agent", "ok"), ("Bash", "error")]
    assert Redactor(**options).warning(full_run.warnings[0]).evidence == []


def test_values_under_secret_named_keys_are_masked():
    value = {"apiKey": "a", "db": {"password": 1234}, "token": None, "max_tokens": 5, "key": "Enter", KEY: 1}
    masked = value | {"apiKey": "[REDACTED]", "db": {"password": "[REDACTED]"}, "[REDACTED]": 1}
    del masked[KEY]
    run = Redactor().run(make_run(metadata=value, tools=[make_tool(arguments=value)]))
    assert run.metadata == run.tools[0].arguments == masked
    assert Redactor().value({"credentials": {"value": "a"}}) == {"credentials": {"value": "[REDACTED]"}}


def test_the_processes_own_secrets_are_masked_even_if_set_later_or_rotated(monkeypatch):
    masking = Redactor()
    assert masking.text("plain words") == "plain words"
    monkeypatch.setenv("ACME_TOKEN", "plain words")
    assert masking.text("some plain words") == "some [REDACTED]"
    monkeypatch.setenv("ACME_TOKEN", 'words "again"')
    assert masking.text('plain words "again"') == "[REDACTED]"
    assert masking.text(json.dumps('words "again"')) == '"[REDACTED]"'


def test_only_the_latest_added_secrets_are_remembered():
    masking = Redactor()
    masking.add_secrets(f"value-{n}-end" for n in range(redactor.MAX_SECRETS + 1))
    assert masking.text(f"value-0-end value-{redactor.MAX_SECRETS}-end") == "value-0-end [REDACTED]"


def test_secret_values_leaves_out_settings_and_paths():
    secrets = {name: f"{name}-1" for name in ("OPENAI_API_KEY", "PGPASSWORD", "DB_PASS", "SECRET_KEY_BASE")}
    others = dict.fromkeys(("PWD", "SSH_AUTH_SOCK", "TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"), "/srv/app/x")
    others |= {"MAX_THINKING_TOKENS": "10000000", "USE_TOKEN": "true", "EMPTY_SECRET": "", "UNSET_KEY": None}
    assert secret_values(secrets | others) == list(secrets.values())


def test_the_alerts_address_is_a_secret_in_a_process_that_sends_none(monkeypatch):
    url = "https://alerts.example.com/hook/on-call"
    monkeypatch.setenv("DOCS_URL", url)
    assert Redactor().text(f"posted to {url}") == f"posted to {url}"
    monkeypatch.setenv("HARNESSLOG_ALERT_URL", url)
    assert Redactor().text(f"posted to {url}") == "posted to [REDACTED]"


def test_instructions_that_passed_once_are_masked_when_they_or_the_secrets_change():
    masking = Redactor()

    def shown(instructions, secrets=()):
        run = make_run(setup=Setup(fingerprint="f", instructions=instructions))
        return masking.run(run, secrets).setup.instructions

    assert shown("Use the blue-door.") == shown("Use the blue-door.") == "Use the blue-door."
    assert shown("Use the blue-door.", ["blue-door"]) == "Use the [REDACTED]."
    assert shown(f"Use {KEY}") == shown(f"Use {KEY}") == "Use [REDACTED]"


@pytest.mark.parametrize(
    "name", ["DB_PASS_PROD", "STRIPE_KEY_LIVE", "TOKEN_GITHUB", "TF_VAR_db_pass", "Jwt__SigningKey", "MYSQL_PWD"]
)
@pytest.mark.parametrize("value", [RANDOM, "3fa9c07b" * 4, "Maple" + "Door42"])
def test_the_telling_word_may_stand_anywhere_in_a_variables_name(name, value):
    assert secret_values({name: value}) == [value]


def test_a_setting_is_no_secret_for_having_a_telling_word_in_its_name():
    settings = dict.fromkeys(("PWD", "OLDPWD", "SSH_AUTH_SOCK"), "/private/x7Kq2Zp9/agent.1")
    settings |= {"MAX_TOKENS": "4096", "TOKENIZERS_PARALLELISM": "false", "RANDOM_SEED": "20270102"}
    settings |= {"AUTH_FLOW": "client_credentials", "TOKEN_STRATEGY": "rotating", "KEY_VAULT": "kv-prod-01"}
    settings |= {"LICENSE": "Apache-2.0", "PRIMARY_KEY": "customer_id"}
    assert secret_values(settings) == []
    ordinary = settings | {"input_tokens": 123456, "key": RANDOM, "pass": 3, "token_data": {"kind": "word"}}
    assert Redactor().value(ordinary) is ordinary


def test_a_secret_is_masked_before_the_cut_can_halve_it(monkeypatch):
    monkeypatch.setattr(redactor, "MAX_TEXT", 20)
    assert Redactor().text(f"12345 {KEY} and much more") == f"12345 [REDACTED] and[cut: was {len(KEY) + 20} characters]"


def test_any_metadata_comes_out_as_json():
    cycle = []
    cycle += [cycle, cycle]
    when = datetime(2026, 1, 2, tzinfo=UTC)
    metadata = {"when": when, "set": {1}, "nan": float("nan"), "cycle": cycle, "odd": {(1, 2): b"\xff", "\ud800": 1}}
    run = Redactor().run(make_run(metadata=metadata, cwd="/srv/\udcff", tools=[make_tool(name="\ud800")]))
    assert Run.model_validate_json(run.model_dump_json()).metadata == {
        "when": "2026-01-02T00:00:00+00:00",
        "set": [1],
        "nan": "nan",
        "cycle": ["[cut: nested deeper than 100]"] * 2,
        "odd": {"(1, 2)": "\ufffd", "\ufffd": 1},
    }


FRAGMENTS = [KEY, "token", "=", ": ", '"', "://", "@", " ", "\n", "é", "\ud800", "\0", "Bearer ", RANDOM, "eyJ", "."]


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join), max_size=3))
def test_the_quick_scan_of_many_texts_agrees_with_masking_each(texts):
    masked = Redactor().value(texts)
    assert masked == Redactor(redact=str).value(texts)
    assert not any(f" {KEY}".encode() in text.encode() for text in masked)


def test_variables_in_json_are_masked_and_schemas_and_versions_are_not():
    def listed(secret):
        return {"env": {"STRIPE_KEY": secret, "DB_PASS": secret}, "headers": [{"name": "Cookie", "value": secret}]}

    for name, value in listed(RANDOM).items():
        assert Redactor().value(value) == listed("[REDACTED]")[name]
    ordinary = {"password": {"type": "string"}, "cookie": "^0.7.1", "credentials": "include", "SORT_KEY": "created"}
    assert Redactor().value(ordinary) is ordinary


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("POSTGRES_PASSWORD", "postgres", "postgresql://db is a postgres URL"),
        ("DB_PASSWORD", "password", "def check(password): ..."),
        ("RABBITMQ_PASS", "rabbitmq", "docker logs rabbitmq"),
        ("DOOR_SECRET", "12345678", "commit 9f12345678ab"),
        ("SSH_KEY", "/home/me/.ssh/id_rsa", "ssh -i /home/me/.ssh/id_rsa"),
        ("AWS_SECRET_MANAGER_REGION", "us-east-1", "in us-east-1"),
        ("DATABASE_URL", "postgres://helpdesk:helpdesk@db/helpdesk", "cd helpdesk"),
    ],
)
def test_a_variable_that_holds_a_common_word_or_a_setting_mangles_nothing(monkeypatch, name, value, text):
    monkeypatch.setenv(name, value)
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DATABASE_URL", "postgres://app:Zq8%40rT2@db/app", "Zq8@rT2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"x-dataset=prod,x-team={RANDOM}", RANDOM),
        ("API_KEYS", f"{RANDOM},{RANDOM[::-1]}", RANDOM),
        ("OPENAI_KEY_PROD", RANDOM, RANDOM),
        ("DOOR_SECRET", "12345678", "12345678"),
    ],
)
def test_a_secret_inside_a_variable_is_masked_on_its_own(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert Redactor().text(f"prod rejected {secret}.") == "prod rejected [REDACTED]."


@pytest.mark.parametrize("place", range(4))
def test_only_a_text_that_holds_a_secret_is_searched_again(place, monkeypatch):
    texts = ["é" * 40, "", "plain", "last"]
    texts.insert(place, KEY)
    searched, find = [], redactor.find_secrets
    monkeypatch.setattr(redactor, "find_secrets", lambda data: searched.append(data) or find(data))
    run = Redactor().run(make_run(tools=[make_tool(str(n), result=text) for n, text in enumerate(texts)]))
    assert [tool.result for tool in run.tools] == [text.replace(KEY, "[REDACTED]") for text in texts]
    assert searched[1:] == [KEY.encode()]


@pytest.mark.parametrize("value", [RANDOM, "qzpl~mxvk~dtnb~cwyh~s", "_q7zp2lmx9vkd4tnb8cwy"])
@pytest.mark.parametrize("between", ["\n", "\r\n\r\n", "\\n", "\n  12\t"])
def test_a_random_value_alone_below_a_heading_is_masked(value, between):
    assert Redactor().text(f"Your token{between}{value}") == f"Your token{between}[REDACTED]"
