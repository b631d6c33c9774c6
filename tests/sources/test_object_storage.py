"""Objects on a local S3 server. Every request names its endpoint, region and dummy keys."""

import gzip
import io
import logging
import threading
import traceback
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from saving import assert_fits, assert_says, refusal, sample, text_of

import fastreg
from fastreg.sources import Request, Uses, reading

CLEAN = sample()
TABLE = pa.table(CLEAN)
KEY, SECRET, REGION = "DUMMYKEYID", "dummy-secret", "us-east-1"
_buckets = count()


class Server:
    """moto's application, behind a layer that watches and can fail the reads of objects."""

    def __init__(self, application):
        self.application, self.sent, self.before_read = application, 0, None

    def __call__(self, environ, start_response):
        is_read = environ["REQUEST_METHOD"] == "GET" and "HTTP_RANGE" in environ
        if is_read and self.before_read and (status := self.before_read(environ)):
            start_response(status, [("Content-Length", "0")])
            return []
        body = b"".join(self.application(environ, start_response))
        self.sent += len(body)
        return [body]


@pytest.fixture(scope="module")
def running():
    moto = pytest.importorskip("moto.server")
    serving = pytest.importorskip("werkzeug.serving")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(moto.DomainDispatcherApplication(moto.create_backend_app))
    http = serving.make_server("127.0.0.1", 0, server, threaded=True)
    server.endpoint = f"127.0.0.1:{http.server_port}"
    thread = threading.Thread(target=http.serve_forever, args=[0.05])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        thread.start()
        yield server
        http.shutdown()
        thread.join()


class Bucket:
    def __init__(self, server):
        self.server, self.name = server, f"bucket{next(_buckets)}"
        self.filesystem = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=server.endpoint,
            scheme="http",
            allow_bucket_creation=True,
        )
        self.filesystem.create_dir(self.name)

    def put(self, key, data):
        if isinstance(data, pa.Table):
            pq.write_table(data, sink := io.BytesIO(), row_group_size=max(400, len(data) // 4))
            data = sink.getvalue()
        with self.filesystem.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(data)

    def url(self, key):
        query = f"region={REGION}&scheme=http&endpoint_override={self.server.endpoint}"
        return f"s3://{KEY}:{SECRET}@{self.name}/{key}?{query}"

    def scan(self, key, **options):
        return fastreg.scan(f"{self.name}/{key}", filesystem=self.filesystem, **options)


@pytest.fixture
def bucket(running):
    running.before_read = None
    return Bucket(running)


def test_objects_prefixes_and_globs(bucket, backend):
    for label in ("east", "north", "west"):
        rows = [i for i, g in enumerate(CLEAN["g"]) if g == label]
        bucket.put(f"my data/g={label}/part-0.parquet", TABLE.take(rows).select(["y", "x"]))
    bucket.put("my data/_SUCCESS", b"")
    bucket.put("my data-old/part-0.parquet", TABLE)
    for key in ("my data", "my data/", "my data/g=*/*.parquet", "my data/**/*.parquet"):
        assert_fits(fastreg.ols("y ~ .", bucket.scan(key)), CLEAN)
    for key in ("my data/", "my data/g=[enw]*", "my data-old/part-0.parquet"):
        assert_fits(fastreg.ols("y ~ .", bucket.url(key), cov="hc1"), CLEAN)


def test_table_formats_and_odd_names(bucket):
    bucket.put("delta/year=2024/0.parquet", TABLE)
    bucket.put("delta/_delta_log/0.json", b"{}")
    bucket.put("run[1].parquet", TABLE)
    bucket.put("run1.parquet", TABLE.slice(0, 10))
    assert_says(refusal("y ~ x", bucket.url("delta/year=2024")), "Delta")
    assert_fits(fastreg.ols("y ~ .", bucket.url("run[1].parquet")), CLEAN)


def test_csv_and_arrow_objects(bucket, blocks_of):
    blocks_of(150)
    text = text_of(CLEAN).replace(",", ";").replace(".", ",").encode()
    with pa.ipc.new_file(sink := io.BytesIO(), TABLE.schema) as writer:
        writer.write_table(TABLE, 1000)
    for key, data in [("a.csv", text), ("a.csv.gz", gzip.compress(text)), ("a", sink.getvalue())]:
        bucket.put(key, data)
        assert_fits(fastreg.ols("y ~ .", bucket.scan(key)), CLEAN)
    bucket.put("b.csv", text + b"1;oops;east\n")
    assert_says(refusal("y ~ .", bucket.url("b.csv")), f"line 3002 of s3://{bucket.name}/b.csv")


@pytest.mark.parametrize("at_a_time", [32 << 20, 1 << 16])
def test_only_the_columns_used_are_fetched_and_only_once(bucket, monkeypatch, at_a_time):
    monkeypatch.setattr("fastreg.sources.parquet._REMOTE_BYTES", at_a_time)
    values = np.random.default_rng(0).normal(size=(30, 20_000))
    bucket.put("wide.parquet", pa.table({f"c{i}": column for i, column in enumerate(values)}))
    before = bucket.server.sent
    fit = fastreg.ols("c3 ~ c20", bucket.scan("wide.parquet"), cov="hc1")
    assert_fits(fit, {"c3": values[3], "c20": values[20]}, "c3")
    assert bucket.server.sent - before < 4 * values[0].nbytes


def test_requests_overlap_even_with_one_thread(bucket):
    files = 6
    for number in range(files):
        bucket.put(f"{number}.csv", text_of(CLEAN).encode())
    together = threading.Barrier(files)

    def wait_for_the_others(environ):
        if not environ["HTTP_RANGE"].startswith("bytes=0-"):  # Rows, and not a header.
            together.wait(timeout=2)

    bucket.server.before_read = wait_for_the_others
    assert fastreg.ols("y ~ x", bucket.scan(""), threads=1).n == files * len(TABLE)
    assert not together.broken


@pytest.mark.sweep
@pytest.mark.parametrize("status", ["403 Forbidden", "500 Internal Server Error"])
def test_a_read_that_fails_names_the_object_and_no_credential(bucket, status):
    table = pa.table(sample(30_000))
    for number in range(3):
        bucket.put(f"{number}.parquet", table)

    def fail(environ):  # The footer is read, and the rows are not.
        is_first_page = environ["HTTP_RANGE"].startswith("bytes=4-")
        return status if environ["PATH_INFO"].endswith("1.parquet") and is_first_page else None

    bucket.server.before_read = fail
    url = bucket.url("")
    with pytest.raises(fastreg.FastregError) as caught:
        fastreg.ols("y ~ x", url)
    shown = "".join(traceback.format_exception(caught.value))
    assert f"Cannot read s3://{bucket.name}/1.parquet" in shown
    assert KEY not in shown
    assert SECRET not in shown


def test_a_read_that_fails_once_is_tried_again(bucket):
    bucket.put("a.parquet", TABLE)
    failures = ["503 Slow Down"]
    bucket.server.before_read = lambda _: failures and failures.pop()
    assert_fits(fastreg.ols("y ~ .", bucket.scan("a.parquet")), CLEAN)
    assert not failures


def test_credentials_stay_out_of_messages_and_models(bucket, tmp_path):
    bucket.put("a.parquet", TABLE)
    fit = fastreg.ols("y ~ .", bucket.url("a.parquet"))
    fit.save(tmp_path / "model.json")
    texts = [
        str(fit),
        (tmp_path / "model.json").read_text(),
        repr(fastreg.scan(bucket.url("a.parquet"))),
        refusal("y ~ z", bucket.url("a.parquet")),
        refusal("y ~ x", bucket.url("none.parquet")),
        refusal("y ~ x", bucket.url("*.csv")),
        refusal("y ~ x", f"nosuch://{KEY}:a/b?{SECRET}@bucket/a.csv?token={SECRET}"),
    ]
    assert f"s3://{bucket.name}/none.parquet" in texts[4]
    assert [text for text in texts if KEY in text or SECRET in text] == []


def test_an_object_that_is_replaced_by_one_of_the_same_size(bucket):
    bucket.put("a.csv", b"x\n1\n2\n")
    (partition,) = reading(bucket.scan("a.csv"), Uses(), lambda source: source).partitions(
        Request(("x",))
    )
    assert next(partition.blocks(1)).rows == 2
    bucket.put("a.csv", b"x\n3\n4\n")
    with pytest.raises(fastreg.FastregError, match=r"a\.csv changed"):
        list(partition.blocks(1))


def test_other_filesystems(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    memory = fsspec.filesystem("memory")
    memory.pipe(f"/{tmp_path.name}/a.csv", text_of(CLEAN).encode())
    assert_fits(fastreg.ols("y ~ .", fastreg.scan(f"/{tmp_path.name}", filesystem=memory)), CLEAN)
    pq.write_table(TABLE, tmp_path / "a.parquet")
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert_fits(fastreg.ols("y ~ .", fastreg.scan("*.parquet", filesystem=subtree)), CLEAN)
    assert_says(refusal("y ~ x", fastreg.scan("a.csv", filesystem="s3")), "filesystem")
