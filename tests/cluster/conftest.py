import subprocess
import sys

import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.value_provider import RuntimeValueProvider

from tests.cluster.rig.gateway import Gateway
from tests.cluster.rig.processes import free_port, quick_compiler_variables, serving
from tests.cluster.rig.seaweed import BUCKET, client_for, environment_for, seaweed
from tests.support.corpora import sentences, tar, write
from transforms import storage
from transforms.storage.stores import forget_stores

S3_USERS = {"anonymous": ["Read:public", "List:public"], "reader": [f"Read:{BUCKET}"]}


@pytest.fixture
def use_environment(monkeypatch):
    # Beam keeps the options of the last job in this process, which may name another test's server.
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    monkeypatch.setattr(RuntimeValueProvider, "runtime_options", None)

    def use(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forget_stores()

    yield use
    forget_stores()


@pytest.fixture
def gcs(use_environment, monkeypatch):
    from gcp_storage_emulator.server import create_server

    # Beam would look for them for 20 s.
    monkeypatch.setattr("apache_beam.internal.gcp.auth.get_service_credentials", lambda options: None)
    server = create_server("localhost", port := free_port(), in_memory=True, default_bucket=BUCKET)
    use_environment({"STORAGE_EMULATOR_HOST": f"http://localhost:{port}"})
    server.start()
    yield f"gs://{BUCKET}"
    server.stop()


@pytest.fixture
def moto(use_environment):
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, stderr=subprocess.DEVNULL):
        use_environment(environment_for(f"http://127.0.0.1:{port}"))
        client_for(f"http://127.0.0.1:{port}").create_bucket(Bucket=BUCKET)
        yield f"s3://{BUCKET}"


@pytest.fixture(scope="session")
def seaweed_endpoint(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed"), users=S3_USERS) as endpoint:
        yield endpoint


@pytest.fixture
def gateway(seaweed_endpoint, use_environment):
    with Gateway(seaweed_endpoint) as gateway:
        use_environment(environment_for(gateway.endpoint))
        yield gateway


@pytest.fixture
def s3(gateway):
    """An empty bucket on SeaweedFS, behind the gateway."""
    storage.delete_tree(f"s3://{BUCKET}")
    gateway.requests.clear()
    return f"s3://{BUCKET}"


@pytest.fixture(params=["gcs", "s3", "moto"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def quick_compiler(tmp_path, use_environment):
    use_environment(quick_compiler_variables(tmp_path))


def put(url, content):
    with storage.create(url, "") as stream:
        stream.write(content)
    return url


def upload(folder, url):
    for path in folder.iterdir():
        put(f"{url}/{path.name}", path.read_bytes())
    return url


def stored_files(url):
    """As `data_files`, but without the rejects, which name their source."""
    url = str(url)
    names = [file.path.removeprefix(f"{url}/") for file in storage.list_tree(url)]
    return {name: storage.read_bytes(f"{url}/{name}") for name in names if not name.startswith(("manifest", "rejects"))}


@pytest.fixture
def archives(tmp_path):
    for part in range(3):
        samples = [
            ((f"{n}.txt", it), (f"{n}.tags", f"a:{'x' if n == 3 else n}")) for n, it in enumerate(sentences(60, part))
        ]
        write(tmp_path / f"in/{part}.tar", tar(*(member for sample in samples for member in sample)))
    return tmp_path / "in"


@pytest.fixture
def config_for(tmp_path, gpt2):
    """Tar, cast, tokenize and write."""

    def make(source, output):
        steps = f"""
    - {{type: ReadWebDataset, config: {{path: "{source}", path_column: null}}}}
    - {{type: SafeCastKV, config: {{types: {{tags: "map<string,int8>"}}, on_error: reject}}}}
    - {{type: ByteBPEEncode, config: {{tokenizer: {gpt2}, column: txt, eos: true}}}}
    - type: WriteDataset
      config: {{path: "{output}", format: [megatron, parquet], shard_tokens: 2000, shuffle: {{seed: 1}}}}"""
        return write(tmp_path / "job.yaml", f"pipeline:\n  type: chain\n  transforms:{steps}")

    return make
