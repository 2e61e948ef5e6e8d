import pytest

from shardfit.errors import redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://ann:hunter2@host:80/a.csv", "http://***@host:80/a.csv"),
        ("http://token@host/a.csv", "http://***@host/a.csv"),
        ("http://ann:h@n/t?e#r'2@host/a.csv", "http://***@host/a.csv"),
        ("http://ann:1234@host/a.csv", "http://***@host/a.csv"),
        ("https://host/a.csv?sv=1&sig=a%2Fb==", "https://host/a.csv?sv=***&sig=***"),
        ("https://host/a b.csv?dG9rZW4=", "https://host/a b.csv?***"),
        ("postgresql+psycopg://host/db?password=x", "postgresql+psycopg://host/db?password=***"),
        (
            "403, url='http://a:b@one/x?s=1'. See http://two/y?t=2: it is gone.",
            "403, url='http://***@one/x?s=***'. See http://two/y?t=***: it is gone.",
        ),
        ('{"http://h/x?s=1": "a@b.org"}', '{"http://h/x?s=***": "a@b.org"}'),
    ],
)
def test_secrets_in_urls_are_hidden(text, shown):
    assert redacted(text) == shown
    assert redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "s3://lake/year=202?/month=1/part-?.csv",
        "http://127.0.0.1:4200/runs/ann@example.org",
        "http://[::1]:4200/a@b",
        "Is http://host/api up? Write to ann@example.org.",
        "/data/what?x=1",
    ],
)
def test_other_text_is_left_alone(text):
    assert redacted(text) == text
