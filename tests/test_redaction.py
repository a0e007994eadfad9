"""Secrets are masked however they are written, and data that only resembles one is left alone."""

import base64
import importlib
import json
import os
import random
import tracemalloc
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest

from toolloop import redaction
from toolloop.redaction import MASK, index, recognition

FUNCTION_KEY = base64.urlsafe_b64encode(random.Random(0).randbytes(40)).decode()


@pytest.fixture
def configure():
    """Starts redaction afresh with only these settings."""

    def with_settings(**settings):
        # pytest keeps the test's parameters in the environment too.
        with mock.patch.dict(os.environ, settings, clear=True):
            importlib.reload(redaction)
            redaction.redact("")

    with_settings()
    yield with_settings
    importlib.reload(redaction)


def as_result(value):
    return json.loads(redaction.json_without_secrets(json.dumps({"value": value}, ensure_ascii=False)))["value"]


def assert_masked(echo):
    assert as_result(f"前 {echo} 後") == redaction.redact(f"前 {echo} 後") == f"前 {MASK} 後"


@pytest.mark.parametrize(
    ("name", "setting", "data"),
    [
        ("REPORT_HEADER", "Monthly Inventory", "Monthly Inventory"),
        ("REPORT_HEADER", "Title: Basic Inventory", "Basic Inventory"),
        ("ERP_AUTH_HEADER", "Authorization", "Authorization"),
        ("JIRA_PROJECT_KEY", "STOCK2027", "STOCK2027-14"),
        ("CRM_ACCOUNT_KEY", "ACME-2027", "ACME-2027"),
        ("SORT_KEY", "AvailableUnitsByWarehouse2027Q1", "AvailableUnitsByWarehouse2027Q1"),
        ("PARTITION_KEY", "3f2a9c1e-7b4d-4e8a-9c3b-1d2e3f4a5b6c", "3f2a9c1e-7b4d-4e8a-9c3b-1d2e3f4a5b6c"),
        ("EMAIL_SIGNATURE", "Planning desk, Tokyo", "Planning desk, Tokyo"),
        ("TOKEN_URL", "https://login.example.com/token", "https://login.example.com/token"),
        ("TOOLLOOP_MAX_TOKENS", "10000000", "10000000"),
        ("REQUIRE_PASSWORD", "disabled", "disabled"),
        ("SOURCE", "https://erp.example.com/{sku}?code=TOKYO-01", "TOKYO-01"),
        ("SOURCE", "https://erp.example.com/?code=JP-13-TKY-A1-B2-C3-2027-01", "JP-13-TKY-A1-B2-C3-2027-01"),
        ("SOURCE", "https://erp.example.com/?sortkey=available_units", "available_units"),
        ("SOURCE", "https://erp.example.com:8443/users/planner@example.com", "8443/users/planner"),
        ("SQL", "Database=Inventory;Password=Inventory is fun;", "Inventory"),
        ("SQL", "postgres://app:Inventory@2027@db/stock", "Inventory"),
        ("SQL", "User Id=sa;Password=stock", "stock"),
        ("OPTIONS", '{"key": "warehouse-7", "key_setting": "ERP_API_KEY"}', "warehouse-7 ERP_API_KEY"),
    ],
)
def test_a_result_is_not_altered_on_a_guess(configure, name, setting, data):
    configure(**{name: setting})
    assert as_result(data) == redaction.without_secrets(data) == data


@pytest.mark.parametrize(
    ("name", "setting", "secret"),
    [
        ("SQL", "Server=db;Password=Tr0ub&dor3xyz;Encrypt=true", "Tr0ub&dor3xyz"),
        ("SQL", "Driver={ODBC Driver 18};Pwd={a;b}}c=defgh};Uid=app", "a;b}c=defgh"),
        ("SQL", "Driver={ODBC Driver 18};Pwd={a;b}}c=defgh};Uid=app", "a;b}}c=defgh"),
        ("SQL", 'Server=db; Password = "a b;c""defg"; User=app', 'a b;c"defg'),
        ("SQL", 'Server=db;Password="abcdefgh\\";User=app', "abcdefgh\\"),
        ("SQL", "Server=db;Password=correct horse battery;User=app", "correct horse battery"),
        ("SQL", r"host=db password='a b\'cdefg' user=app", "a b'cdefg"),
        ("SQL", "host=db password=ab;cdefgh user=app", "ab;cdefgh"),
        ("SQL", "password=abcdefgh host=db", "abcdefgh"),
        ("SQL", "postgres://app@server:p@ss/w0rd#1@db:5432/stock?user=a@b", "p@ss/w0rd#1"),
        ("SQL", "postgres://app:p%40ss%2Fw0rd@db/stock", "p@ss/w0rd"),
        ("SQL", "jdbc:mysql://db/stock?password=Tr0ub&dor3xyz&user=app", "Tr0ub&dor3xyz"),
        ("REDIS", "cache:6380,password=abcdefgh=,ssl=True", "abcdefgh="),
        ("STORAGE", "AccountName=a;AccountKey=plainwords==;EndpointSuffix=b", "plainwords=="),
        ("BUS", "Endpoint=sb://a/;SharedAccessKeyName=root;SharedAccessKey=plainwords=", "plainwords="),
        ("STORAGE", "BlobEndpoint=https://a/;SharedAccessSignature=sv=1&sig=plain%2Bwords;A=b", "plain+words"),
        ("SOURCE", f"https://a.example.com/api/stock?code={FUNCTION_KEY}&sku={{sku}}", FUNCTION_KEY),
        ("SOURCE", "https://a.example.com/?api_key=plainwords", "plainwords"),
        ("ERP_KEY", FUNCTION_KEY, FUNCTION_KEY),
        ("ERP_HEADER", f"X-Erp-Auth: {FUNCTION_KEY}", FUNCTION_KEY),
        ("ERP_API_KEYS", "firstwords, secondwords", "firstwords"),
        ("DB_PASSWORD_2", "plainwords", "plainwords"),
        ("Erp__ClientSecret", "plainwords", "plainwords"),
        ("INVENTORY_AUTH_HEADER", "X-Erp: Custom plainwords", "plainwords"),
        ("ERP", '{"sites": [{"password": "a \\"b\\" c\\u00e9"}]}', 'a "b" cé'),
        ("ERP", '{"headers": {"Authorization": "Bearer plainwords"}}', "plainwords"),
        ("ERP", '{"sql": "Server=db;Password=plainwords"}', "plainwords"),
    ],
)
def test_a_secret_in_a_setting_is_masked(configure, name, setting, secret):
    configure(**{name: setting})
    assert_masked(secret)


def test_generated_keys_are_known_by_their_randomness():
    generator = random.Random(1)
    for _ in range(1000):
        raw = generator.randbytes(40)
        for key in (base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode(), raw[:16].hex()):
            assert (key, True) in recognition.candidates("SOURCE", f"https://a.example.com/?code={key}")


@pytest.mark.parametrize("secret", ["a/b+c= é&", 'k3y/with+signs= "é😀&<more>'])
@pytest.mark.parametrize(
    "escape",
    [
        quote,
        quote_plus,
        lambda secret: quote(secret, safe="").lower(),
        lambda secret: secret.replace("+", "%2b"),
        lambda secret: quote(quote(secret, safe=""), safe=""),
        lambda secret: json.dumps(secret)[1:-1].replace("/", "\\/"),
        lambda secret: secret.replace("+", "\\u002B").replace("=", "%3D"),
        lambda secret: secret.replace("&", "&amp;").replace("/", "&#x2F;"),
    ],
)
def test_a_secret_is_masked_however_it_is_escaped(configure, secret, escape):
    redaction.remember(secret)
    assert_masked(escape(secret))
    assert as_result(f"%E5%89%8D\\n{escape(secret)}%20") == f"%E5%89%8D\\n{MASK}%20"


@pytest.mark.parametrize("others", [0, 100])
def test_secrets_of_every_length_are_found_at_every_position(configure, others):
    for number in range(others):
        redaction.remember(f"other-{number:04}")
    for length in range(8, 26):
        secret = random.Random(length).randbytes(16).hex()[:length]
        redaction.remember(secret)
        for padding in range(9):
            assert redaction.without_secrets("." * padding + secret) == "." * padding + MASK
            assert redaction.without_secrets("." * padding + secret[:-1]) == "." * padding + secret[:-1]


def test_an_escaped_secret_is_found_anywhere_in_a_long_text(configure):
    redaction.remember("a/b c+d/e=f")
    assert as_result("a%2fb c%2Bd\\/e=f." * 20_000) == f"{MASK}." * 20_000


def test_overlapping_secrets_leave_nothing_of_either(configure):
    redaction.remember("abcdefgh1234")
    redaction.remember("1234ijklmnop")
    assert_masked("abcdefgh1234ijklmnop")


def test_json_keeps_its_shape_and_its_other_strings(configure):
    redaction.remember("12345678")
    text = r'{"a":12345678,"b":"é\/","12345678":["x12345678"]}'
    assert redaction.json_without_secrets(text) == rf'{{"a":12345678,"b":"é\/","{MASK}":["x{MASK}"]}}'


def test_a_short_password_is_masked_in_errors_and_beside_its_name(configure):
    configure(SQL="User=sa;Password=abc123;", QUEUE="amqp://app:xyz789@host")
    assert as_result("User=sa;Password=abc123; amqp://app:xyz789@host") == f"User=sa;{MASK}; amqp://{MASK}host"
    assert redaction.redact("abc123 was refused") == f"{MASK} was refused"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("A=b;Password=Tr0ub&dor3 xyz;C=d", "A=b;Password=*;C=d"),
        ("Pwd={a;b}}c};C=d", "Pwd=*;C=d"),
        ("password = 'a b' user=app", "password = * user=app"),
        ('{"password": "a b"}', '{"password": *}'),
        ("postgres://app:p@ss/word@db/stock failed", "postgres://app:*@db/stock failed"),
        ("GET /?code=abcdefgh&a=b with Bearer abcdefgh", "GET /?code=*&a=b with Bearer *"),
        ("Invalid password: too short", "Invalid password: too short"),
    ],
)
def test_an_error_also_loses_what_only_looks_secret(configure, message, expected):
    assert redaction.redact(message) == expected.replace("*", MASK)


def test_a_padded_error_is_masked_without_backtracking(configure):
    padded = "password=" + " " * 1_000_000
    assert redaction.redact(padded) == padded


def test_a_fresh_token_for_each_call_displaces_no_lasting_secret_and_fills_no_memory(configure):
    def token(number):
        return random.Random(number).randbytes(12).hex() * 50

    configure(DB_PASSWORD="from-a-setting")
    redaction.remember("fetched-once")
    total = index.KEPT_FIRST + 2 * index.KEPT_LATEST
    tracemalloc.start()
    for number in range(total):
        redaction.remember(token(number))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50_000_000
    for secret in ("from-a-setting", "fetched-once", token(0), token(total - index.KEPT_LATEST), token(total - 1)):
        assert_masked(secret)
