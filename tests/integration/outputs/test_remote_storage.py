"""Output to SFTP and S3 servers on the loopback interface."""

import getpass
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support import servers
from tests.support.helpers import (
    DELTA_FILTER,
    list_file_names,
    read_csv,
    start_cli_process,
    wait_for_exit,
    wait_until,
    write_json_lines,
    write_rule,
)
from tests.support.scheduling import make_due
from tests.support.source_changes import upsert_case

EXIT_BEFORE_MANIFEST_IS_PUBLISHED = """
import os
from bix_studio.outputs.storage.s3 import S3Storage

original_move = S3Storage.move_exclusive

def move(storage, old_name, new_name):
    if "manifest" in new_name:
        os._exit(9)
    return original_move(storage, old_name, new_name)

S3Storage.move_exclusive = move
"""


def run_cli_process(*arguments, **options):
    return wait_for_exit(start_cli_process(*arguments, **options))


def write_remote_rule(directory, files, **settings):
    source = write_json_lines(directory / "c.jsonl", [{"pzInsKey": "A"}])
    return write_rule(directory, source, [".pzInsKey"], files=files, **settings)


@pytest.fixture
def denied_sftp_request():
    """The request that the SFTP server refuses. A test overrides this with a parameter."""
    return "symlink"


@pytest.fixture
def sftp_settings(tmp_path, monkeypatch, denied_sftp_request):
    """Start sshd, and yield the file specification for its directory `served/feed`."""
    sshd = servers.find_program("sshd", "/usr/sbin")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    for key_name in ("host", "user"):
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key_name]
        subprocess.run(command, check=True)
    key_info = subprocess.check_output(["ssh-keygen", "-lf", tmp_path / "host.pub"], text=True)
    port = servers.find_free_port()
    config = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "user.pub",
        "StrictModes": "no",
        "PidFile": "none",
        "Subsystem": f"sftp internal-sftp -P {denied_sftp_request}",
        "UsePAM": "no",
    }
    config_file = tmp_path / "sshd.conf"
    config_file.write_text("".join(f"{name} {value}\n" for name, value in config.items()))
    if servers.IS_ROOT:
        Path("/run/sshd").mkdir(exist_ok=True)
    with servers.run_server_process(sshd, "-D", "-e", "-f", config_file):
        wait_until(lambda: servers.is_listening(port))
        yield {
            "directory": f"sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/served/feed",
            "key_file": "user",
            "host_key": key_info.split()[1],
        }


@pytest.fixture
def s3_bucket_url(monkeypatch):
    """Start a mock S3 server, and yield the HTTP URL of the bucket `feed`, which does not exist."""
    port = servers.find_free_port()
    endpoint_url = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint_url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with servers.run_server_process(
        sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port
    ):
        wait_until(lambda: servers.is_listening(port))
        yield f"{endpoint_url}/feed"


def list_bucket_keys(bucket_url):
    return re.findall("<Key>(.*?)</Key>", httpx.get(bucket_url, trust_env=False).text)


def test_scheduled_delta_uploads_only_changed_case_to_sftp(
    sftp_settings, create_database, tmp_path, run_cli
):
    database = create_database("sqlite")
    source = database.create_work_table()
    rule_file = write_rule(tmp_path, source, [".v"], filter=DELTA_FILTER, files=sftp_settings)
    for key in "ABC":
        upsert_case(database, key, "1", "2025-01-01 00:00:00")
    assert run_cli("check", rule_file).exit_code == 0
    assert run_cli("schedule", "add", "S", rule_file).exit_code == 0

    for _ in range(2):
        make_due("S")
        assert "succeeded" in run_cli_process("schedule", "serve", "--once").stdout
        upsert_case(database, "B", "2", "2025-01-02 00:00:00")

    directory = tmp_path / "served" / "feed"
    expected_names = ["R_R-1.csv", "R_R-2.csv", "manifest_R-1.csv", "manifest_R-2.csv"]
    assert list_file_names(directory) == expected_names
    assert [row["pzInsKey"] for row in read_csv(directory / "R_R-1.csv")] == ["A", "B", "C"]
    assert [row["pzInsKey"] for row in read_csv(directory / "R_R-2.csv")] == ["B"]


@pytest.mark.parametrize("denied_sftp_request", ["posix-rename"])
def test_sftp_overwrites_file_without_posix_rename(sftp_settings, tmp_path, run_cli):
    settings = sftp_settings | {"overwrite": True, "file_name": "claims"}
    rule_file = write_remote_rule(tmp_path, settings)
    run_cli("run", rule_file)
    directory = tmp_path / "served" / "feed"
    (directory / "claims.csv").write_text("outdated")

    assert run_cli("run", rule_file).exit_code == 0
    assert run_cli("verify", directory / "claims_manifest_R.csv").exit_code == 0
    assert list(directory.glob(".*")) == []


@pytest.mark.parametrize("denied_sftp_request", ["rename"])
def test_check_reports_sftp_server_that_forbids_rename(sftp_settings, tmp_path, run_cli):
    result = run_cli("check", write_remote_rule(tmp_path, sftp_settings))

    assert "does not allow files to be renamed" in result.stderr


def test_verify_reads_files_over_sftp(sftp_settings, tmp_path, run_cli):
    run_cli("run", write_remote_rule(tmp_path, sftp_settings))

    assert run_cli("verify", f"{sftp_settings['directory']}/manifest_R-1.csv").exit_code == 0


def test_purge_deletes_only_files_of_given_run_over_sftp(sftp_settings, tmp_path, run_cli):
    rule_file = write_remote_rule(tmp_path, sftp_settings)
    run_cli("run", rule_file, rule_file)

    assert run_cli("purge", rule_file, "R-2", "--yes").exit_code == 0

    assert list_file_names(tmp_path / "served" / "feed") == ["R_R-1.csv", "manifest_R-1.csv"]


def test_sftp_rejects_host_key_other_than_pinned(sftp_settings, tmp_path, run_cli):
    rule_file = write_remote_rule(tmp_path, sftp_settings | {"host_key": "SHA256:other"})

    assert "not the one in the rule" in run_cli("run", rule_file).stderr
    assert not (tmp_path / "served").exists()


def test_sftp_rejects_unknown_host_key(sftp_settings, tmp_path, run_cli):
    fingerprint = sftp_settings.pop("host_key")

    result = run_cli("run", write_remote_rule(tmp_path, sftp_settings))

    assert result.exit_code == 1
    assert f"unknown: {fingerprint}" in result.stderr
    assert not (tmp_path / "served").exists()


def test_sftp_accepts_host_key_in_known_hosts(sftp_settings, tmp_path, run_cli):
    del sftp_settings["host_key"]
    port = urlsplit(sftp_settings["directory"]).port
    public_key = (tmp_path / "host.pub").read_text()
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "known_hosts").write_text(f"[127.0.0.1]:{port} {public_key}")

    assert run_cli("run", write_remote_rule(tmp_path, sftp_settings)).exit_code == 0


def test_check_reports_missing_s3_bucket(s3_bucket_url, tmp_path):
    rule_file = write_remote_rule(tmp_path, {"directory": "s3://feed/claims"})

    assert "Check the bucket" in run_cli_process("check", rule_file).stderr


def test_resume_completes_interrupted_s3_publication(s3_bucket_url, tmp_path):
    httpx.put(s3_bucket_url, trust_env=False)
    rule_file = write_remote_rule(tmp_path, {"directory": "s3://feed/claims"}, filter=DELTA_FILTER)

    crashed_run = run_cli_process("run", rule_file, prelude=EXIT_BEFORE_MANIFEST_IS_PUBLISHED)

    assert crashed_run.exit_code == 9
    assert "No delta has run" in run_cli_process("watermark", rule_file).stdout
    published_keys = [key for key in list_bucket_keys(s3_bucket_url) if ".bix" not in key]
    assert published_keys == ["claims/R_R-1.csv"]

    manifest = run_cli_process("resume", rule_file, "--json").json["manifest"]

    assert manifest == "s3://feed/claims/manifest_R-1.csv"
    assert list_bucket_keys(s3_bucket_url) == ["claims/R_R-1.csv", "claims/manifest_R-1.csv"]
    assert run_cli_process("verify", manifest).exit_code == 0


def test_sftp_creates_subdirectories(tmp_path, sftp_settings):
    rule_file = write_remote_rule(tmp_path, {**sftp_settings, "file_name": "%n/%s/%n"})

    assert run_cli_process("run", rule_file).exit_code == 0
    assert list_file_names(tmp_path / "served/feed/R/1") == ["R.csv"]
