"""Editing queued jobs through the Python API."""


def test_jobs_may_be_named_by_an_iterator_when_a_file_name_is_edited(pool):
    jobs = pool.client.submit({"executable": "/bin/true", "hold": True}, count=2)
    outcome = pool.client.edit(iter(jobs.ids), {"Out": "/dev/null"})
    assert outcome.changed == 2
    jobs.remove()
