"""Each kind of syntax with each kind of secret, in each way that a tool may show the text."""

import base64
import json
import time

import pytest

from harnesslog.redaction import Redactor

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "".join(("q7Zp2LmX", "9vKd4TnB", "8cWy1HsE", "6fRj3GuA"))
HEX = "".join(("3fa9c07b", "e1d24865", "b0a7f3c9", "5d18e642"))
CHOSEN = "Maple" + "Door42"
SIGNS = "ab3(X" + "%k]9&Q<z:T?e"
LETTERS = "XjkgUkbu" + "xsnLltMq"
PHRASE = "-".join(("horse", "maple", "river", "stone"))

ASSIGNED_PASSWORDS = [
    "DB_PASSWORD=§\nDEBUG=1",
    "DB_PASSWORD_STAGING=§",
    "+  adminPassword: §\n+  port: 1",
    "[client]\npassword = §",
    "$db['password'] = '§';",
    "Server=db;Password=§;Encrypt=true",
    "password: >-\n  §\nuser: app",
    "- name: DB_PASSWORD\n  value: §",
    '"db_password": {\n  "sensitive": true,\n  "value": "§"\n}',
    '{"value": "§", "name": "DB_PASSWORD"}',
    '<add key="ClearTextPassword" value="§" />',
    "ALTER USER app PASSWORD '§';",
    "docker login -u me -p § registry",
    "sqlcmd -S db -P '§'",
]
OTHER_PASSWORDS = [
    "password: ${DB_PASSWORD:-§}",
    "Driver={x};Pwd={§};",
    "The password is §.",
    "Default credentials: admin / §",
    "| user | password |\n|---|---|\n| me | § |",
    "user,password,role\nme,§,owner",
    "root:§@tcp(db:3306)/app",
    "jdbc:oracle:thin:scott/§@db:1521/orcl",
    "db:5432:app:app:§",
    "machine a.test\n  login me\n  password §",
    "curl https://a.test \\\n  --user me:§",
    "mysql -p§ -u root",
    "redis-cli -a § ping",
    "echo § | sudo -S id",
    "signtool sign /p § a.exe",
    'smtp.login("me@a.test", "§")',
    'dataSource.setPassword("§");',
    "mc alias set local http://minio:9000 admin §",
    "ACL SETUSER app on >§ ~*",
    'bcrypt.hash("§", 10)',
    '  ["password"]=>\n  string(14) "§"',
    "auth_pass §",
    "AUTH §",
    "echo me:§ | chpasswd",
    "etcdctl --user root:§ get a",
    "snmp-server community § RO",
]
KEYS = [
    "cli --token § --verbose",
    "API_KEY_PROD=§",
    "TOKEN_GITHUB=§",
    "apiKey2: §",
    "ENV API_KEY §",
    'const key = process.env.API_KEY || "§";',
    'API_KEY = (\n    "§"\n)',
    "Authorization: SSWS §",
    "https://a.test/?key=§&q=1",
    "next=%2Fa%3Ftoken%3D§",
    "curl -b 'sid=§' https://a.test",
    "curl https://a.test -u §:",
    "https://discord.com/api/webhooks/123/§",
    'cohere.Client("§")',
    "wandb login §",
    "Your new token (shown once): §",
    "AWS Secret Access Key [None]: §\nRegion: x",
    "Your API key is:\n\n    §\n",
    'API_KEY: Final[str] = "§"',
    'const API_KEY: &\'static str = "§";',
    'public string ApiKey { get; set; } = "§";',
    'let api_key = String::from("§");',
    'ENV.fetch("API_KEY") { "§" }',
    'token = """§"""',
    "api_keys:\n  - §\n  - §\nport: 1",
    'API_KEYS=["§", "§"]',
    'api_keys = [\n  "§",\n  "§",\n]',
    'Keys.hmacShaKeyFor("§".getBytes())',
    'echo "::add-mask::§"',
    'env::var("TOKEN").unwrap_or("§".into())',
    '  ~ api_key = "old" -> "§"',
    'vercel env add API_KEY production <<< "§"',
    "kubectl create secret generic app --from-literal=stripe=§",
    "k6 cloud login -t §",
    '"tokens": ["§"]',
    "$ cat config/master.key\n§\n$ ls",
    "Client secret\n§",
]
CASES = [
    *((form, secret) for form in ASSIGNED_PASSWORDS for secret in (RANDOM, CHOSEN, SIGNS, LETTERS, PHRASE)),
    *((form, secret) for form in OTHER_PASSWORDS for secret in (RANDOM, CHOSEN)),
    *((form, secret) for form in KEYS for secret in (RANDOM, HEX)),
    *((form, "swordfish") for form in ("password=§", "host=db password=§ port=1", "--password=§", "password = §")),
    *(
        (form, start + SIGNS)
        for form in ("DB_PASSWORD=§\nX=1", "password: '§'", "password = §", "redis-cli -a '§' ping")
        for start in ("{", "<", "$", "${", "$(", "%s", "%(", "*", "#{")
    ),
    *(("SECRET_KEY=§\nX=1", secret) for secret in ("k3(v!9_z&qrs=8a)x2", "k3v9'#z8Qa2x", "aB[cDx]eFg&hI")),
    ("SECRET_KEY = '§'", "+w-(9k$v8n+d%@5e7+"),
    ('psk="§"', PHRASE),
    *(("saw §.", secret) for secret in ("npg_" + RANDOM[:12], "AVNS_" + RANDOM[:19], f"glpat-{RANDOM}.01.{HEX[:9]}")),
    ('password = "§"', 'a1\\"b2\\"c3'),
    ("data:\n  url: §\nkind: Secret", base64.b64encode(CHOSEN.encode()).decode()),
    ("tls: §", base64.b64encode(b"-----BEGIN RSA PRIVATE" + b" KEY-----\n" + RANDOM.encode()).decode()),
    *(("saw §.", prefix + RANDOM) for prefix in ("ATATT3", "dp.pt.", "glsa_", "tskey-auth-", "1//0", "abc8Q~")),
    *(("saw §.", prefix + RANDOM) for prefix in ("acme_", "zz-", "acme_blob_rw_a1B2c3_")),
    ("echo '§' | docker login --password-stdin", "abc:" + RANDOM),
    *(("saw §.", secret) for secret in ("pul-" + HEX, HEX + "-us14", "1234567890:AAx" + RANDOM)),
]


def numbered(text):
    return "\n".join(f"{n:6}\t{line}" for n, line in enumerate(text.split("\n"), 1))


@pytest.mark.parametrize(("form", "secret"), CASES)
def test_the_secret_is_masked_and_nothing_else(form, secret):
    for shown in (str, numbered, lambda text: json.dumps({"output": text})):
        assert Redactor().text(shown(form.replace("§", secret))) == shown(form.replace("§", "[REDACTED]"))


@pytest.mark.parametrize(
    "text",
    [
        "DB_PASSWORD=\nBUILD_ID=a1b2c3d4\nPASSWORD_FILE=/run/secrets/db1",
        "password:\n  type: string2\n  minLength: 12",
        "- name: DB_PASSWORD\n  valueFrom: {}\n- name: REGION\n  value: euWest12",
        "--- PASS: TestLogin2Users (0.01s)\nPWD=/work/a1b2c3\n/etc/passwd:games12:x",
        'connect(password=password, user=user2); self.password = secret; f("password=" + pw + "&a")',
        "{password:!0,range:!0,search:!0};password:e.password,user:t",
        f"public key: {RANDOM}, token_id: {HEX}, pk_live_{RANDOM}, cache-key-{HEX}, api-{HEX}.js",
        f"Fix the password reset of {HEX}",
        f"sha512-{RANDOM} cs_test_{RANDOM} toolu_{RANDOM} chatcmpl-{RANDOM}",
        f"rs_{HEX} chunk-{RANDOM}.js user_{RANDOM[:27]}",
        "from lexer import Token\nThisIsAVeryLongClassName\ntoken\nsome_long_identifier_2",
        f"Fixed the token check in commit: {HEX}\nThe token request id: {HEX}",
        "password=${S3_K8S_PW2} token: '{k8s_v2}' secret=<B2_S3_KEY> PASSWORD=%S3_K8S_PW2% pwd=$S3_K8S_PW2",
        "mysql -u root -p inventory; docker run -u app -p 8080:80 image; go test -run login -parallel 2",
        "The node is identified by `nodeId`. Pass --password followed by it.",
        "| token | count |\n|---|---|\n| begin12 | 123456 |",
        f"kind: ConfigMap\ndata:\n  build: {RANDOM}\n---\nkind: Secret\ntype: Opaque",
        "tls.crt: " + base64.b64encode(b"-----BEGIN CERTIFICATE-----\n" + RANDOM.encode()).decode(),
    ],
)
def test_what_only_resembles_a_secret_is_left_alone(text):
    assert Redactor().text(text) == text


def test_in_json_a_weak_name_needs_a_random_value():
    value = {"apiKeyProd": HEX, "primaryKey": RANDOM}
    assert Redactor().value(value) == dict.fromkeys(value, "[REDACTED]")
    ordinary = {"primaryKey": "user_id", "key": HEX, "apiKeySource": "ANTHROPIC_API_KEY", "input_tokens": 123456}
    assert Redactor().value(ordinary) is ordinary


def test_a_secret_is_found_after_many_clean_texts():
    clean = ["plain words " * 100] * 30
    assert Redactor().value([*clean, f"token={HEX}"]) == [*clean, "token=[REDACTED]"]
    assert Redactor().text("\0".join([*clean, f"token={HEX}"])) == "\0".join([*clean, "token=[REDACTED]"])


@pytest.mark.parametrize("link", ["KEY=", "password:", "pwd=", "key:1a,", ",token"])
def test_a_megabyte_of_names_is_quick_and_hides_no_secret(link):
    text = link * (2**20 // len(link)) + f";token={HEX}"
    began = time.process_time()
    assert HEX not in Redactor().text(text)
    assert time.process_time() - began < 2
