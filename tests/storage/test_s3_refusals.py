"""What AWS says to a narrow role, to old keys and under load, from a mock."""

from itertools import count

import pytest
from fake_storage import FakeS3
from helpers import recomputed, thorough
from jobs_of_each_kind import rows_for, write_job_of

from shardfit import InputError
from shardfit.data.files import find_files, fingerprint
from shardfit.data.reader import TableFile
from shardfit.errors import Outage
from shardfit.job.loading import load_job
from shardfit.steps.pipeline import Pipeline
from shardfit.storage import s3 as patient
from shardfit.storage.store import Folder

DENIED = 403, "AccessDenied"
CHURN = Folder("s3://lake/churn")


@pytest.fixture
def aws(monkeypatch):
    with FakeS3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.host}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patient.PatientS3.clear_instance_cache()
        server.files = {"churn/a.csv": b"x,y\n1,2\n", "churn/b/c.csv": b"x,y\n3,4\n", "pay": b"1"}
        yield server


def role_for(aws, *prefixes):
    """With a condition on its right to list, it is not even told that an object is missing."""

    def fault(request):
        is_missing = request.command == "HEAD" and request.key not in aws.files
        return DENIED if is_missing or not request.key.startswith(prefixes) else None

    aws.fault = fault


def test_a_role_for_one_folder_reads_it_and_no_other(aws):
    role_for(aws, "churn/")
    urls = [CHURN.path("a.csv"), CHURN.path("b/c.csv")]
    assert find_files(CHURN.url, "data") == find_files(CHURN.path("**/*.csv"), "data") == urls
    assert find_files(CHURN.path("*.csv"), "data") == urls[:1]
    assert TableFile(urls[0]).names == ["x", "y"]
    assert (CHURN.has("a.csv"), CHURN.has("a"), CHURN.has("b")) == (True, False, False)
    with pytest.raises(InputError, match="does not exist"):
        find_files(CHURN.path("d.csv"), "data")
    with pytest.raises(InputError, match="denies access to s3://lake/pay"):
        Folder("s3://lake").has("pay")


def test_a_role_that_cannot_list_reads_a_file_but_calls_none_missing(aws):
    aws.fault = lambda request: None if request.key in aws.files else DENIED
    assert TableFile(CHURN.path("a.csv")).names == ["x", "y"]
    with pytest.raises(InputError, match="denies access"):
        CHURN.has("published.json")


@thorough
@pytest.mark.usefixtures("quick_fits")
def test_a_narrow_role_runs_a_job_from_a_cache_that_it_can_only_read(aws, tmp_path):
    aws.files = {"churn/a.csv": rows_for("gbt").to_csv(index=False).encode()}
    job = write_job_of("gbt", tmp_path, CHURN.url, output="s3://lake/runs", cache="s3://lake/c")
    role_for(aws, "churn/", "runs/", "c/")
    first = Pipeline().run(load_job(job))
    assert first["outcome"] == "published"
    assert not [key for key in aws.files if key.endswith(".partial")]

    usual = aws.fault
    aws.fault = lambda x: DENIED if x.command == "PUT" and x.key.startswith("c/") else usual(x)
    again = Pipeline().run(load_job(job, ["name=other"]))
    assert (recomputed(again), again["digest"]) == ([], first["digest"])
    with pytest.raises(InputError, match=r"output: s3://lake/c/job cannot be written: .* denies"):
        Pipeline(prepare=pytest.fail).run(load_job(job, ["output=s3://lake/c"]))


@pytest.mark.parametrize(
    "fault", [(503, "SlowDown"), (400, "ThrottlingException"), (400, "KMS.ThrottlingException")]
)
def test_a_new_process_waits_for_a_busy_server(fault, aws, monkeypatch):
    monkeypatch.setattr(patient, "FIRST_PATIENCE", 0)
    requests = count()
    aws.fault = lambda _: fault if next(requests) < 2 else None
    CHURN.write("d", b"rows")
    assert aws.files["churn/d"] == b"rows"

    aws.fault = lambda _: fault
    monkeypatch.setattr(patient, "PATIENCE", 0)
    with pytest.raises(Outage, match=r"is failing \(HTTP [45]0"):
        CHURN.has("d")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((400, "ExpiredToken"), "have expired. Renew them"),
        ((400, "TokenRefreshRequired"), "have expired. Renew them"),
        ((400, "InvalidToken"), r"does not accept the keys \(InvalidToken\)"),
        ((403, "InvalidAccessKeyId"), r"does not accept the keys \(InvalidAccessKeyId\)"),
    ],
)
def test_bad_keys_are_named_though_the_reply_to_a_head_has_no_reason(fault, expected, aws):
    aws.fault = lambda _: fault
    for action in (CHURN.has, CHURN.read, CHURN.children, lambda x: find_files(CHURN.url, x)):
        with pytest.raises(InputError, match=expected):
            action("a.csv")


@pytest.mark.parametrize(
    "fault",
    [
        (*DENIED, "User: arn:aws:iam::1:role/r is not authorized to perform: kms:Decrypt on it"),
        (400, "KMS.DisabledException", "arn:aws:kms:us-east-1:1:key/k is disabled."),
    ],
)
@pytest.mark.parametrize("head_too", [False, True])
def test_a_refusal_by_kms_is_passed_on(fault, head_too, aws):
    aws.fault = lambda x: None if x.is_listing or (x.command == "HEAD" and not head_too) else fault
    url = CHURN.path("a.csv")
    assert fingerprint(url).startswith("etag:")
    for action in (lambda: TableFile(url), lambda: CHURN.write("d", b"rows")):
        with pytest.raises(InputError, match="kms:GenerateDataKey") as refusal:
            action()
        assert fault[2] in str(refusal.value)
