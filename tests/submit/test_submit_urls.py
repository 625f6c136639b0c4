"""What a submit makes of URLs among a job's files."""

import pytest

from minipool.errors import SubmitError
from minipool.languages.submit.editing import attributes_for
from tests.submit.helpers import ad, build


def test_a_url_asks_for_a_sandbox_and_for_its_scheme():
    cluster = build("transfer_input_files = $(f)\nqueue f in /bin/sh, S3://b/a", dry_run=False)
    plain, remote = cluster.job(0), cluster.job(1)
    assert "Plugin" not in plain["Requirements"]["expr"] and "WantSandbox" not in plain
    assert (remote["WantSandbox"], remote["WantTransferPluginMethods"]) == (True, "s3")
    assert '"s3", TARGET.HasFileTransferPluginMethods' in remote["Requirements"]["expr"]


def test_the_jobs_own_plugin_is_an_input_and_asks_nothing_of_the_node():
    job = ad("transfer_plugins = a, b = /bin/sh\ntransfer_input_files = b://x/y", dry_run=False)
    assert job["TransferInput"] == "b://x/y,/bin/sh" and "WantTransferPluginMethods" not in job


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("transfer_input_files = http://u:secret@h/d/", "http://h/d/ does not end in a file's"),
        ("transfer_input_files = http://h/sh?secret, /bin/sh", "both arrive as sh"),
        ("transfer_input_files = http://h/a?secret1, http://h/a?secret2", "both arrive as a"),
        ("input = http://h/a?secret\nshould_transfer_files = NO", "should_transfer_files = NO"),
        ("executable = http://h/a?secret\ntransfer_executable = false", "transfer_executable"),
        ("input = http://h/a?secret\nuniverse = local", "this universe"),
        ("transfer_output_files = http://h/a?secret", "use output_destination"),
        ("output_destination = /data", "must be a URL"),
        ("transfer_plugins = /bin/sh", "needs a file"),
        ("transfer_plugins = a = /no/such/plugin", "/no/such/plugin"),
    ],
)
def test_mistakes_are_refused_without_the_urls_secrets(lines, cause):
    with pytest.raises(SubmitError, match=cause) as refusal:
        build(lines, dry_run=False)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("command", ["executable", "input", "transfer_input_files"])
def test_a_url_can_be_edited(command):
    assert "http://h/a" in attributes_for(command, "http://h/a", "/", {}).values()
